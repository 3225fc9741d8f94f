package blocks

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// anyValue draws from what a field usually holds, from the edges of its grid, and from anything that its type can hold.
func anyValue(f *Field) *rapid.Generator[Value] {
	last := int64(1)<<f.Usual.Width - 1
	onGrid := rapid.Map(rapid.OneOf(rapid.Int64Range(0, 9), rapid.Int64Range(last-1, last+1)), func(code int64) Value {
		return Value{form: exact, units: f.Usual.Base + f.Usual.Step*code}
	})

	switch f.Kind {
	case Float:
		number := rapid.OneOf(rapid.Float64(), rapid.Just(math.Copysign(0, -1)), rapid.Map(onGrid, f.float))
		return rapid.Map(rapid.Ptr(number, true), f.Number)
	case Integer:
		return rapid.OneOf(onGrid, rapid.Map(rapid.Ptr(rapid.Int64(), true), Int))
	default:
		return rapid.SampledFrom([]Value{{}, Bool(true)})
	}
}

// anySample draws a sample of one of a few subjects, so that they repeat.
func anySample(section *Section) *rapid.Generator[Sample] {
	return rapid.Custom(func(t *rapid.T) Sample {
		key := rapid.Int64Range(0, 40).Draw(t, "key")
		sample := Sample{Subject: Subject{Key: key, Node: fmt.Sprint(key % 3)}, Fields: section.Fields}
		if section == Further {
			sample.Fields = []*Field{FurtherField("pcie_replays_total"), FurtherField("fan_speed_percent"), FurtherField("later")}
		}
		for _, field := range sample.Fields {
			sample.Values = append(sample.Values, anyValue(field).Draw(t, field.Name))
		}
		return sample
	})
}

// decodeAll describes the samples of some parts.
func decodeAll(t *rapid.T, parts []Part, layouts *Layouts) (all []string) {
	for _, part := range parts {
		require.NoError(t, layouts.byKey[part.Layout].Decode(&part, func(s *Sample) { all = append(all, describe(*s)) }))
	}
	return all
}

func describe(s Sample) string { return fmt.Sprint(s.Key, s.Values) }

func noLayouts() *Layouts { return &Layouts{IsStored: func(int64) bool { return false }} }

var anySection = rapid.SampledFrom([]*Section{GPUs, Owners, Further, Series})

func TestANumberComesBackExactlyOrIsNull(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		field := &Field{Scale: rapid.SampledFrom([]int64{100, 1000, furtherScale}).Draw(t, "scale")}
		number := math.Float64frombits(rapid.Uint64().Draw(t, "bits"))
		if rapid.Bool().Draw(t, "rounded") {
			number = float64(rapid.Int32().Draw(t, "hundredths")) / 100
			require.Equal(t, exact, field.Number(&number).form)
		}

		if v := field.Number(&number); math.IsNaN(number) || math.IsInf(number, 0) {
			require.Zero(t, v)
		} else {
			require.Equal(t, math.Float64bits(number), math.Float64bits(field.float(v)))
		}
	})
}

func TestAnEncoderKeepsEverySample(t *testing.T) {
	var encoder Encoder // reused for every case, as a writer does
	var parts []Part
	rapid.Check(t, func(t *rapid.T) {
		section := anySection.Draw(t, "section")
		samples := rapid.SliceOfN(anySample(section), 0, 2*placesPerPart+1).Draw(t, "samples")

		var want []string
		for _, sample := range samples {
			want = append(want, describe(sample))
		}

		layouts := noLayouts()
		parts = encoder.Encode(parts[:0], section, Frame{}, samples, layouts)
		require.Equal(t, want, decodeAll(t, parts, layouts))
	})
}

func TestAPlanKeepsEverySampleWhetherOrNotItWasSurveyed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		section := anySection.Draw(t, "section")
		table := Samples
		if section == Series {
			table = Trends
		}
		instants := rapid.SliceOfN(rapid.SliceOf(anySample(section)), 1, 5).Draw(t, "instants")
		timeOf := func(instant int) int64 { return int64(1+instant) * Window.Microseconds() / 8 }

		var survey Survey
		for i, samples := range instants {
			for _, sample := range samples {
				if rapid.IntRange(0, 9).Draw(t, "lateness") < 9 {
					survey.Add(timeOf(i), section, &sample)
				}
			}
		}

		plan := survey.Plan(table, false)
		layouts := noLayouts()
		for i, samples := range instants {
			var want []string
			for _, sample := range samples {
				plan.Add(timeOf(i), section, &sample, layouts)
				want = append(want, describe(sample))
			}

			parts := slices.Clone(plan.Rows.parts[table.indexOf(section)])
			for _, g := range plan.active {
				parts = append(parts, g.parts[table.indexOf(section)]...)
			}
			require.ElementsMatch(t, want, decodeAll(t, parts, layouts))
			plan.Flush()
		}
	})
}

func TestOnlyNodesThatSampleTogetherShareBlocks(t *testing.T) {
	const ticks = 10
	timesByNode := map[string]func(tick int64) int64{
		"aligned":     func(tick int64) int64 { return tick * 5_000_000 },
		"once slow":   func(tick int64) int64 { return tick*5_000_000 + tick/ticks*10_001 },
		"with jitter": func(tick int64) int64 { return tick*5_000_000 + 20_000 + tick*tick },
	}
	each := func(visit func(int64, *Section, *Sample)) {
		for tick := range int64(ticks) {
			for _, node := range []string{"aligned", "once slow", "with jitter"} {
				sample := Sample{Subject: Subject{Node: node}, Fields: Owners.Fields, Values: []Value{Int(&tick), {}, {}}}
				visit(timesByNode[node](tick+1), Owners, &sample)
			}
		}
	}

	var survey Survey
	each(survey.Add)
	plan := survey.Plan(Samples, false)
	each(func(timeUS int64, section *Section, sample *Sample) { plan.Add(timeUS, section, sample, noLayouts()) })
	plan.Flush()
	require.Equal(t, 2*ticks+1, plan.Rows.Rows())
}
