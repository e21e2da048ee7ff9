repo:
  namespace: gpucoll
  api: v2.0
