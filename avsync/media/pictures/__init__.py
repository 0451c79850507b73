"""From decoded frames to RGB: conversion, filters, deinterlacing and tone mapping."""
