// Package migrations holds the database's schema, as SQL.
//
// The views and functions in the schema gpuyard are the public interface. The tables, and the
// functions that only gpuyard calls, are in gpuyard_store. The folder holds:
//
//	NNNNN_name.sql        goose migrations, which change tables; a released one is never edited
//	views/NAME.sql        the current definition of the view gpuyard.NAME
//	functions/NAME.sql    the current definition of the function gpuyard.NAME
//	*/store/NAME.sql      the same for gpuyard_store.NAME
//	revision.txt          the revision of those definitions, which `make generate` raises
//
// A definition is edited in place. The first migrations also create views and functions, as the
// first release had them, and the definitions then replace those.
//
// A definition only ever says CREATE OR REPLACE, so that users' own views and grants survive it.
// That cannot remove a column, or change a function's arguments or result. In gpuyard, give the new
// shape a new name. In gpuyard_store, drop the old one in a migration, with DROP ... IF EXISTS. Do the
// same when you delete a file.
//
// The lines from "-- +upgrade Begin" to "-- +upgrade End" read the first release's tables of samples. They are left
// out once those are empty, since a union would keep PostgreSQL from reading the blocks in order of time.
//
// Migrations run first, so one cannot use a view or function that only a definition creates.
// Definitions are ordered by the names that they mention, so write each name with its schema. A
// plpgsql body, from BEGIN to END $$ at the start of their lines, does not count in that order.
package migrations

import "embed"

// Files holds the migrations at its root, and the definitions below it.
//
//go:embed *.sql views functions revision.txt
var Files embed.FS
