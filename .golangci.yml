version: "2"

run:
  build-tags: [rdma, softroce, system, mlx5, cuda, launchers]
  allow-serial-runners: true

linters:
  default: none
  enable: [errcheck, errorlint, govet, ineffassign, misspell, revive, staticcheck, unconvert, unused]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
