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
      # Closing these loses no data, and is usually deferred.
      exclude-functions:
        - (net.Conn).Close
        - (net.Listener).Close
        - (*net.TCPListener).Close
        - (*net.conn).Close
        - (*github.com/ferry-xfer/ferry.Agent).Close
        - (*github.com/ferry-xfer/ferry.Request).Close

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
