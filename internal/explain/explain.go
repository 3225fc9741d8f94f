// Package explain puts recorded decisions into plain words, for the command line and the console alike.
//
// The text contains names that users chose, unchanged, so the caller must escape it before showing it.
package explain

import "time"

// Explanation describes one decision.
type Explanation struct {
	// Kind is "request" or "migration".
	Kind string
	// ID is unique: a request's uid, or a migration's id.
	ID         string
	Time       time.Time
	Simulated  bool
	Paragraphs []string
}
