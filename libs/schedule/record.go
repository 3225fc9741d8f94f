package schedule

import (
	"errors"
	"fmt"
	"hash/fnv"
)

// Record is a projection as it is stored and sent. The four keys of its binding are null together
// until it has a grant. Anyone can change a record, so pass it through [Verify] before relying on it.
type Record struct {
	// Schema is always query_engine.composed_schedule_projection.
	Schema string `json:"schema"`
	// AttemptID names the job that runs it.
	AttemptID *string `json:"attempt_id"`
	// DeviceOrdinal is the granted GPU's index on its node.
	DeviceOrdinal *int64 `json:"device_ordinal"`
	// GrantID names the grant that it runs under.
	GrantID *string `json:"grant_id"`
	// GrantBytes is the size of that grant.
	GrantBytes *int64 `json:"grant_bytes"`
	// AttemptWideFixedBytes is held from the first stage to the last.
	AttemptWideFixedBytes int64 `json:"attempt_wide_fixed_bytes"`
	// ProducerOccurrences are the stages before the consumer, in the order that they run.
	ProducerOccurrences []Occurrence `json:"producer_occurrences"`
	// ConsumerScopeFingerprint names the code and inputs that the consumer's size holds for.
	ConsumerScopeFingerprint string `json:"consumer_scope_fingerprint"`
	// ConsumerAdditionalPeakBytes is the consumer's own peak.
	ConsumerAdditionalPeakBytes int64 `json:"consumer_additional_peak_bytes"`
	// ConsumerStagePeakBytes is the fixed bytes, all retained outputs and the consumer's own peak.
	ConsumerStagePeakBytes int64 `json:"consumer_stage_peak_bytes"`
	// CompletePeakBytes is the largest stage.
	CompletePeakBytes int64 `json:"complete_peak_bytes"`
	// Fingerprint is FNV-1a over the content, without attempt, device and grant.
	Fingerprint string `json:"fingerprint"`
}

// Occurrence is a [Producer] with its stage worked out.
type Occurrence struct {
	// OccurrenceID is unique within the schedule.
	OccurrenceID string `json:"occurrence_id"`
	// ExecutionScopeFingerprint names the code and inputs that the sizes hold for.
	ExecutionScopeFingerprint string `json:"execution_scope_fingerprint"`
	// IsolatedPeakBytes is the peak when the stage runs alone.
	IsolatedPeakBytes int64 `json:"isolated_peak_bytes"`
	// RetainedOutputBytes stays in memory afterwards.
	RetainedOutputBytes int64 `json:"retained_output_bytes"`
	// StagePeakBytes is the fixed bytes, earlier retained outputs and the isolated peak.
	StagePeakBytes int64 `json:"stage_peak_bytes"`
}

// Plan returns the inputs that the record states, without checking them.
func (r Record) Plan() Plan {
	plan := Plan{
		FixedBytes:                  r.AttemptWideFixedBytes,
		ConsumerScope:               r.ConsumerScopeFingerprint,
		ConsumerAdditionalPeakBytes: r.ConsumerAdditionalPeakBytes,
	}
	for _, o := range r.ProducerOccurrences {
		plan.Producers = append(plan.Producers, Producer{
			ID:                  o.OccurrenceID,
			Scope:               o.ExecutionScopeFingerprint,
			IsolatedPeakBytes:   o.IsolatedPeakBytes,
			RetainedOutputBytes: o.RetainedOutputBytes,
		})
	}
	return plan
}

// Verify composes the record's inputs again and returns the projection if everything agrees.
// The error names each key that does not.
func Verify(r Record) (Projection, error) {
	p, err := Compose(r.Plan())
	if err != nil {
		return Projection{}, err
	}
	if err := r.compare(p.content); err != nil {
		return Projection{}, err
	}

	bindingKeys := countTrue(r.AttemptID != nil, r.DeviceOrdinal != nil, r.GrantID != nil, r.GrantBytes != nil)
	switch bindingKeys {
	case 0:
		return p, nil
	case 4:
		return p.Bind(Binding{
			AttemptID:     *r.AttemptID,
			DeviceOrdinal: *r.DeviceOrdinal,
			GrantID:       *r.GrantID,
			GrantBytes:    *r.GrantBytes,
		})
	default:
		return Projection{}, fmt.Errorf(
			"only %d of attempt_id, device_ordinal, grant_id and grant_bytes are set: give all four or none", bindingKeys)
	}
}

// compare names each derived key in which r differs from the record that its inputs give.
func (r Record) compare(want Record) error {
	var errs []error
	compareSize := func(key string, got, want int64) {
		if got != want {
			errs = append(errs, fmt.Errorf("%s is %d, but the inputs give %d", key, got, want))
		}
	}

	if r.Schema != Schema {
		errs = append(errs, fmt.Errorf("schema is %q, not %q", r.Schema, Schema))
	}
	for i, o := range r.ProducerOccurrences {
		key := fmt.Sprintf("%sstage_peak_bytes (%s)", keyPrefix(i), o.OccurrenceID)
		compareSize(key, o.StagePeakBytes, want.ProducerOccurrences[i].StagePeakBytes)
	}
	compareSize("consumer_stage_peak_bytes", r.ConsumerStagePeakBytes, want.ConsumerStagePeakBytes)
	compareSize("complete_peak_bytes", r.CompletePeakBytes, want.CompletePeakBytes)

	if r.Fingerprint != want.Fingerprint {
		errs = append(errs, fmt.Errorf("fingerprint is %q, but the content gives %q: "+
			"an id, a scope, a size, the order or the fingerprint itself has changed",
			r.Fingerprint, want.Fingerprint))
	}
	return errors.Join(errs...)
}

// fingerprint is 64-bit FNV-1a over the content as text, with 0xFF after each field.
func (r Record) fingerprint() string {
	const end = "\xff"
	h := fnv.New64a()

	fmt.Fprintf(h, "%s"+end+"%d"+end+"%d"+end, r.Schema, r.AttemptWideFixedBytes, len(r.ProducerOccurrences))
	for _, o := range r.ProducerOccurrences {
		fmt.Fprintf(h, "%s"+end+"%s"+end+"%d"+end+"%d"+end+"%d"+end,
			o.OccurrenceID, o.ExecutionScopeFingerprint, o.IsolatedPeakBytes, o.RetainedOutputBytes, o.StagePeakBytes)
	}
	fmt.Fprintf(h, "%s"+end+"%d"+end+"%d"+end+"%d"+end,
		r.ConsumerScopeFingerprint, r.ConsumerAdditionalPeakBytes, r.ConsumerStagePeakBytes, r.CompletePeakBytes)

	return fmt.Sprintf("composed-schedule-fnv1a64:%016x", h.Sum64())
}

func countTrue(flags ...bool) (n int) {
	for _, flag := range flags {
		if flag {
			n++
		}
	}
	return n
}
