version: v2
lint:
  use: [STANDARD, COMMENT_SERVICE, COMMENT_RPC, COMMENT_MESSAGE, COMMENT_FIELD, COMMENT_ENUM]
  # These protocols fix their own names.
  ignore: [grpc, inference]
