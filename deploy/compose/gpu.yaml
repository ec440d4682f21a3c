services:
  server:
    gpus: all
