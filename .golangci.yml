version: "2"
run:
  timeout: 10m
  allow-serial-runners: true
linters:
  default: standard
  enable: [errorlint, misspell, nolintlint, unconvert, copyloopvar, durationcheck, usestdlibvars]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
