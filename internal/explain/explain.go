// Package explain puts recorded decisions into plain words, for the command line and the console alike.
//
// Its text holds names that users chose, as they are. Whoever shows it must escape it.
package explain

import "time"

// Explanation is the story of one decision.
type Explanation struct {
	// Kind is request or migration.
	Kind string
	// ID is unique: a request's uid, or a migration's id.
	ID         string
	Time       time.Time
	Simulated  bool
	Paragraphs []string
}
