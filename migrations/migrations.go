// Package migrations holds the database schema as numbered goose migrations.
//
// Views in the schema gpuyard are the public interface. Tables live in gpuyard_store.
// A released migration is never edited: a change to the schema is a new file.
package migrations

import "embed"

// Files holds every migration, at its root.
//
//go:embed *.sql
var Files embed.FS
