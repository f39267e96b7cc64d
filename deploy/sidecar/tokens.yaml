# Nobody may call until you add a token:  reconciler token NAME >> deploy/sidecar/tokens.yaml
