// Package schedule works out how much GPU memory a job of several stages needs.
//
// A job runs its producers one after another, and then one consumer. Each producer leaves some
// output behind for the consumer, so a stage needs its own peak plus all that earlier stages keep:
//
//	producer stage = fixed + outputs retained by earlier producers + its isolated peak
//	consumer stage = fixed + all retained outputs + the consumer's additional peak
//	complete peak  = the largest stage
//
// [Compose] turns a [Plan] into a [Projection], which never changes afterwards. A projection only
// describes: capacity comes from the admission service, and [Projection.Bind] records it once.
// [Record] is the form that is stored and sent, and [Verify] checks one. Nothing here does I/O.
package schedule

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Schema is the value of a record's schema key.
const Schema = "query_engine.composed_schedule_projection"

const (
	maxProducers = 1000
	maxTextBytes = 256
)

// ErrOverflow is wrapped by the error for a stage of more than 2^63-1 bytes.
var ErrOverflow = errors.New("overflow: the stage needs more than 9223372036854775807 bytes")

// Plan is what a job knows about its own stages. Sizes are in bytes.
type Plan struct {
	FixedBytes                  int64      // held from the first stage to the last
	Producers                   []Producer // in the order that they run
	ConsumerScope               string     // names the code and inputs that the consumer's size holds for
	ConsumerAdditionalPeakBytes int64      // the consumer's own peak
}

// Producer is one stage that runs before the consumer.
type Producer struct {
	ID                  string // unique within a plan
	Scope               string // names the code and inputs that the sizes hold for
	IsolatedPeakBytes   int64  // the peak when it runs alone
	RetainedOutputBytes int64  // what stays in memory afterwards
}

// Binding ties a projection to the grant that it runs under.
type Binding struct {
	AttemptID     string // names the job that runs it
	DeviceOrdinal int64  // the granted GPU's index on its node
	GrantID       string // names the grant
	GrantBytes    int64  // the size of that grant
}

// Projection is a composed plan. It is immutable, and so safe to copy and to share.
type Projection struct {
	content Record   // with no binding
	binding *Binding // nil until bound
}

// Compose works out every stage of plan, in the order given.
func Compose(plan Plan) (Projection, error) {
	if err := plan.check(); err != nil {
		return Projection{}, err
	}

	r := Record{
		Schema:                      Schema,
		AttemptWideFixedBytes:       plan.FixedBytes,
		ProducerOccurrences:         make([]Occurrence, len(plan.Producers)),
		ConsumerScopeFingerprint:    plan.ConsumerScope,
		ConsumerAdditionalPeakBytes: plan.ConsumerAdditionalPeakBytes,
	}

	// held is the fixed bytes and the outputs of the producers that have run.
	held := plan.FixedBytes
	for i, p := range plan.Producers {
		if max(p.IsolatedPeakBytes, p.RetainedOutputBytes) > math.MaxInt64-held {
			return Projection{}, fmt.Errorf("occurrence %q: %w", p.ID, ErrOverflow)
		}

		stage := held + p.IsolatedPeakBytes
		r.ProducerOccurrences[i] = Occurrence{
			OccurrenceID:              p.ID,
			ExecutionScopeFingerprint: p.Scope,
			IsolatedPeakBytes:         p.IsolatedPeakBytes,
			RetainedOutputBytes:       p.RetainedOutputBytes,
			StagePeakBytes:            stage,
		}
		r.CompletePeakBytes = max(r.CompletePeakBytes, stage)
		held += p.RetainedOutputBytes
	}

	if plan.ConsumerAdditionalPeakBytes > math.MaxInt64-held {
		return Projection{}, fmt.Errorf("consumer: %w", ErrOverflow)
	}
	r.ConsumerStagePeakBytes = held + plan.ConsumerAdditionalPeakBytes
	r.CompletePeakBytes = max(r.CompletePeakBytes, r.ConsumerStagePeakBytes)

	r.Fingerprint = r.fingerprint()
	return Projection{content: r}, nil
}

// PeakBytes is the largest stage: the memory to ask for.
func (p Projection) PeakBytes() int64 { return p.content.CompletePeakBytes }

// Fingerprint identifies the content, whatever it is bound to. It detects a change.
// Anyone can compute one, so it does not show who composed the plan.
func (p Projection) Fingerprint() string { return p.content.Fingerprint }

// Record returns the projection as it is stored and sent. Changing the record leaves p as it was.
func (p Projection) Record() Record {
	r := p.content
	r.ProducerOccurrences = slices.Clone(r.ProducerOccurrences)
	if p.binding != nil {
		b := *p.binding
		r.AttemptID = &b.AttemptID
		r.DeviceOrdinal = &b.DeviceOrdinal
		r.GrantID = &b.GrantID
		r.GrantBytes = &b.GrantBytes
	}
	return r
}

// Bind returns a copy of p that is tied to a grant. It refuses a grant that is smaller than the
// peak, and any other device or grant once p is bound.
func (p Projection) Bind(b Binding) (Projection, error) {
	if old := p.binding; old != nil && *old != b {
		return Projection{}, fmt.Errorf(
			"already bound to grant %q of %d bytes on device %d: compose the plan again for another grant",
			old.GrantID, old.GrantBytes, old.DeviceOrdinal)
	}
	if err := b.check(p.PeakBytes()); err != nil {
		return Projection{}, err
	}
	return Projection{content: p.content, binding: &b}, nil
}

func (b Binding) check(peak int64) error {
	switch {
	case b.DeviceOrdinal < 0:
		return fmt.Errorf("device_ordinal is %d: it cannot be negative", b.DeviceOrdinal)
	case b.GrantBytes < peak:
		return fmt.Errorf("grant_bytes is %d, below complete_peak_bytes of %d: ask for a larger grant", b.GrantBytes, peak)
	}
	return errors.Join(checkText("attempt_id", b.AttemptID), checkText("grant_id", b.GrantID))
}

func (plan Plan) check() error {
	if n := len(plan.Producers); n > maxProducers {
		return fmt.Errorf("producer_occurrences has %d entries, and the limit is %d: merge small stages", n, maxProducers)
	}

	errs := []error{
		checkSize("attempt_wide_fixed_bytes", plan.FixedBytes),
		checkText("consumer_scope_fingerprint", plan.ConsumerScope),
		checkSize("consumer_additional_peak_bytes", plan.ConsumerAdditionalPeakBytes),
	}

	seen := make(map[string]int, len(plan.Producers))
	for i, p := range plan.Producers {
		errs = append(errs, p.check(i))
		if first, repeated := seen[p.ID]; repeated {
			errs = append(errs, fmt.Errorf(
				"%soccurrence_id %q repeats producer_occurrences[%d]: give each occurrence its own id",
				keyPrefix(i), p.ID, first))
		}
		seen[p.ID] = i
	}
	return errors.Join(errs...)
}

func (p Producer) check(i int) error {
	prefix := keyPrefix(i)
	if p.ID == "" {
		return fmt.Errorf("%soccurrence_id is empty: name the stage", prefix)
	}
	return errors.Join(
		checkText(prefix+"occurrence_id", p.ID),
		checkText(prefix+"execution_scope_fingerprint", p.Scope),
		checkSize(prefix+"isolated_peak_bytes", p.IsolatedPeakBytes),
		checkSize(prefix+"retained_output_bytes", p.RetainedOutputBytes),
	)
}

// keyPrefix begins the keys of producer i in an error.
func keyPrefix(i int) string { return fmt.Sprintf("producer_occurrences[%d].", i) }

func checkSize(key string, n int64) error {
	if n < 0 {
		return fmt.Errorf("%s is %d: a size cannot be negative", key, n)
	}
	return nil
}

// checkText also keeps the fingerprint unambiguous: valid UTF-8 never holds its separator, 0xFF.
func checkText(key, s string) error {
	switch {
	case len(s) > maxTextBytes:
		return fmt.Errorf("%s is %d bytes long, and the limit is %d", key, len(s), maxTextBytes)
	case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
		return fmt.Errorf("%s is %q: use UTF-8 text with no control characters", key, s)
	}
	return nil
}
