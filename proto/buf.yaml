version: v2
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC, COMMENT_MESSAGE, COMMENT_FIELD, COMMENT_ENUM]
  # gRPC's health protocol fixes its own names.
  ignore: [grpc]
