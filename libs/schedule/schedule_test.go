package schedule_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/libs/schedule"
)

func example() schedule.Plan {
	return schedule.Plan{
		FixedBytes: 100,
		Producers: []schedule.Producer{
			{ID: "scan#0", Scope: "scope-a", IsolatedPeakBytes: 600, RetainedOutputBytes: 200},
			{ID: "embed#0", Scope: "scope-b", IsolatedPeakBytes: 900, RetainedOutputBytes: 300},
		},
		ConsumerScope:               "scope-join",
		ConsumerAdditionalPeakBytes: 250,
	}
}

func compose(t require.TestingT, plan schedule.Plan) schedule.Projection {
	p, err := schedule.Compose(plan)
	require.NoError(t, err)
	return p
}

func ExampleCompose() {
	p, _ := schedule.Compose(example())
	r := p.Record()
	fmt.Println(r.ProducerOccurrences[0].StagePeakBytes, r.ProducerOccurrences[1].StagePeakBytes, r.ConsumerStagePeakBytes)
	fmt.Println(p.PeakBytes(), p.Fingerprint())
	// Output:
	// 700 1200 850
	// 1200 composed-schedule-fnv1a64:1b0ed9120b1e10f1
}

func TestComposeRefusesByName(t *testing.T) {
	for want, change := range map[string]func(*schedule.Plan){
		`occurrence_id "scan#0" repeats`:  func(p *schedule.Plan) { p.Producers[1].ID = "scan#0" },
		"[1].occurrence_id is empty":      func(p *schedule.Plan) { p.Producers[1].ID = "" },
		"[0].retained_output_bytes is -1": func(p *schedule.Plan) { p.Producers[0].RetainedOutputBytes = -1 },
		"attempt_wide_fixed_bytes is -5":  func(p *schedule.Plan) { p.FixedBytes = -5 },
		"use UTF-8":                       func(p *schedule.Plan) { p.ConsumerScope = "a\xffb" },
		"the limit is 256":                func(p *schedule.Plan) { p.Producers[0].Scope = strings.Repeat("x", 257) },
		"the limit is 1000":               func(p *schedule.Plan) { p.Producers = make([]schedule.Producer, 1001) },
		`occurrence "embed#0": overflow`:  func(p *schedule.Plan) { p.Producers[1].IsolatedPeakBytes = math.MaxInt64 - 299 },
		`occurrence "scan#0": overflow`:   func(p *schedule.Plan) { p.Producers[0].RetainedOutputBytes = math.MaxInt64 },
		"consumer: overflow":              func(p *schedule.Plan) { p.ConsumerAdditionalPeakBytes = math.MaxInt64 - 599 },
	} {
		plan := example()
		change(&plan)
		_, err := schedule.Compose(plan)
		assert.ErrorContains(t, err, want)
	}
}

func TestVerifyNamesAnyChange(t *testing.T) {
	for want, change := range map[string]func(*schedule.Record){
		"schema is":                            func(r *schedule.Record) { r.Schema = "other" },
		"stage_peak_bytes (embed#0) is 1":      func(r *schedule.Record) { r.ProducerOccurrences[1].StagePeakBytes = 1 },
		"(scan#0) is 700, but the inputs give": func(r *schedule.Record) { r.AttemptWideFixedBytes++ },
		"consumer_stage_peak_bytes is 850":     func(r *schedule.Record) { r.ConsumerAdditionalPeakBytes++ },
		"complete_peak_bytes is 1199":          func(r *schedule.Record) { r.CompletePeakBytes-- },
		"fingerprint is":                       func(r *schedule.Record) { r.ProducerOccurrences[0].ExecutionScopeFingerprint = "z" },
		"(embed#0) is 1200":                    func(r *schedule.Record) { slices.Reverse(r.ProducerOccurrences) },
		"give all four or none":                func(r *schedule.Record) { r.GrantID = new("g") },
	} {
		r := compose(t, example()).Record()
		change(&r)
		_, err := schedule.Verify(r)
		assert.ErrorContains(t, err, want)
	}
}

func TestBindingGrantsNothingAndNeverMoves(t *testing.T) {
	unbound := compose(t, example())
	b := schedule.Binding{AttemptID: "a", DeviceOrdinal: 1, GrantID: "g", GrantBytes: 1199}
	_, err := unbound.Bind(b)
	require.ErrorContains(t, err, "below complete_peak_bytes")

	b.GrantBytes++
	bound, err := unbound.Bind(b)
	require.NoError(t, err)
	assert.Nil(t, unbound.Record().GrantID)
	assert.Equal(t, unbound.Fingerprint(), bound.Fingerprint())

	bound, err = schedule.Verify(bound.Record())
	require.NoError(t, err)
	b.DeviceOrdinal = 2
	_, err = bound.Bind(b)
	assert.ErrorContains(t, err, "already bound")
}

func TestProjectionSharesNoMemory(t *testing.T) {
	plan := example()
	p, err := compose(t, plan).Bind(schedule.Binding{GrantID: "g", GrantBytes: 1200})
	require.NoError(t, err)

	plan.Producers[0].ID = "changed"
	r := p.Record()
	r.ProducerOccurrences[0].OccurrenceID = "changed"
	*r.GrantBytes = 1 << 40

	assert.Equal(t, "scan#0", p.Record().ProducerOccurrences[0].OccurrenceID)
	assert.EqualValues(t, 1200, *p.Record().GrantBytes)
}

func TestReorderMatchesBruteForce(t *testing.T) {
	size := rapid.Int64Range(0, 50)
	rapid.Check(t, func(t *rapid.T) {
		plan := schedule.Plan{
			FixedBytes:                  size.Draw(t, "fixed"),
			ConsumerAdditionalPeakBytes: size.Draw(t, "consumer"),
		}
		for i := range rapid.IntRange(0, 6).Draw(t, "producers") {
			plan.Producers = append(plan.Producers, schedule.Producer{
				ID:                  fmt.Sprint(i),
				IsolatedPeakBytes:   4 * size.Draw(t, "peak"),
				RetainedOutputBytes: size.Draw(t, "kept"),
			})
		}

		best := schedule.Reorder(plan)
		require.ElementsMatch(t, plan.Producers, best.Producers)
		require.Equal(t, leastPeak(t, plan, 0), compose(t, best).PeakBytes())
		require.Equal(t, best, schedule.Reorder(best), "an optimal order stays")
	})
}

// leastPeak tries every order of the producers from position from onwards.
func leastPeak(t *rapid.T, plan schedule.Plan, from int) int64 {
	p := plan.Producers
	if from == len(p) {
		return compose(t, plan).PeakBytes()
	}

	least := int64(math.MaxInt64)
	for i := from; i < len(p); i++ {
		p[from], p[i] = p[i], p[from]
		least = min(least, leastPeak(t, plan, from+1))
		p[from], p[i] = p[i], p[from]
	}
	return least
}
