"""From bytes to packets: MP4 boxes, edit lists, restarts, seeking and the declared crop."""
