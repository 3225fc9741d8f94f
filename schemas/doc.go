// Package schemas holds a JSON Schema and an example of each event, and asyncapi.yaml for the subjects.
// `make generate` writes the schemas from the Go types, and the tests here keep all three true to those types.
package schemas
