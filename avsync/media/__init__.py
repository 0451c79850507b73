"""Reading and writing media with numpy. Readers fetch what they are told to, and plan nothing."""
