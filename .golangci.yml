version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      # Printing to a terminal, and closing what holds no unwritten data.
      exclude-functions:
        - fmt.Fprintf
        - fmt.Fprintln
        - (net.Conn).Close
        - (net.Listener).Close
        - (*net.TCPListener).Close
        - (*net.conn).Close
        - (*github.com/ferry-xfer/ferry.Agent).Close
        - (*github.com/ferry-xfer/ferry.Request).Close
  exclusions:
    rules:
      # The one package that is made to be dot-imported.
      - linters: [revive, staticcheck]
        source: '^\s*\. "github.com/ferry-xfer/ferry/internal/test/testkit"'
      # Examples close things as a reader would.
      - linters: [errcheck]
        path: example_test\.go
        source: '^\s*defer '

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofumpt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/ferry-xfer/ferry
