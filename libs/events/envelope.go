package events

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// Envelope holds the keys that every event has.
type Envelope struct {
	// ID is 32 hex digits. Together with the time it identifies the event, however often the event is delivered.
	ID string `json:"id"`
	// Type says which event this is.
	Type Type `json:"type"`
	// TimeUnixUS is when the thing was observed, in microseconds since 1970.
	TimeUnixUS int64 `json:"time_unix_us"`
	// Source names the publisher, such as producer/node-1.
	Source string `json:"source"`
	// SourceRun is new at each start of the publisher.
	SourceRun string `json:"source_run"`
	// Sequence counts the events of one run from 1. It is null for imports.
	Sequence *int64 `json:"sequence"`
	// Simulated marks an event that describes no real hardware or traffic.
	Simulated bool `json:"simulated"`
	// Imported marks history read from a file. It never drives a live decision.
	Imported bool `json:"imported"`
}

// Head returns the envelope itself.
func (e *Envelope) Head() *Envelope { return e }

// Time returns when the thing was observed, in UTC.
func (e *Envelope) Time() time.Time { return time.UnixMicro(e.TimeUnixUS).UTC() }

// lastTimeUS is the end of the year 9999, which is the last year that RFC 3339 can write.
const lastTimeUS = 253402300799999999

// check refuses an envelope whose id or time could not identify the event.
func (e *Envelope) check() error {
	var id [16]byte
	if len(e.ID) != 2*len(id) {
		return fmt.Errorf("id %.40q is not 32 hex digits", e.ID)
	}
	if _, err := hex.Decode(id[:], []byte(e.ID)); err != nil {
		return fmt.Errorf("id %q is not 32 hex digits", e.ID)
	}

	if e.TimeUnixUS <= 0 || e.TimeUnixUS > lastTimeUS {
		return errors.New("time_unix_us is missing or out of range: give microseconds since 1970")
	}
	return nil
}

// NewID returns a random event id.
func NewID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // crypto/rand does not fail
	return hex.EncodeToString(id[:])
}

// ContentID derives an event id from what the event says, so that producing it again gives the same event.
func ContentID(parts ...string) string {
	content := make([]byte, 0, 256)
	for _, part := range parts {
		// The length keeps the parts apart, so that "ab", "c" differs from "a", "bc".
		content = binary.AppendUvarint(content, uint64(len(part)))
		content = append(content, part...)
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:16])
}

// Source makes the envelopes of one run of a publisher. It is safe for concurrent use.
type Source struct {
	name     string
	run      string
	sequence atomic.Int64
}

// NewSource begins a run of the named publisher.
func NewSource(name string) *Source { return &Source{name: name, run: NewID()} }

// Next returns the envelope of the run's next event, with a random id.
func (s *Source) Next(t Type, observed time.Time) Envelope {
	return Envelope{
		ID:         NewID(),
		Type:       t,
		TimeUnixUS: observed.UnixMicro(),
		Source:     s.name,
		SourceRun:  s.run,
		Sequence:   new(s.sequence.Add(1)),
	}
}
