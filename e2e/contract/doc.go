// Package contract tests the shape of the project: its import rules, and that the Go API, the SQL views and the
// migrations of a release stay as they were.
package contract
