// Package contract tests the shape of the project. It checks the import rules, that the Go API, the SQL views and the
// migrations of a release stay as they were, and that the manual's links lead to files and headings that exist.
package contract
