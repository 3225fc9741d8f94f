package replay

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gpuyard/gpuyard/services/planner/internal/decide"
)

const header = "time_s,workload,demand_percent,memory_mib\n"

// play replays a trace over GPUs of 80 GiB.
func play(t *testing.T, text string, gpus int, policy decide.Policy, served bool) (Result, []Move) {
	trace, err := ReadTrace(strings.NewReader(text))
	require.NoError(t, err)

	settings := decide.Defaults()
	settings.Policy = policy
	s := New(settings, served)
	var moves []Move
	s.Moved = func(m Move) { moves = append(moves, m) }

	for frame := range trace.Frames(gpus, 1, 80<<30) {
		s.Step(frame)
	}
	return s.Result, moves
}

// steady is a trace in which a and c together ask for 130%. Over two GPUs, both start on GPU 0. a holds mib MiB.
func steady(samples int, mib int) string {
	text := header
	for i := range samples {
		text += fmt.Sprintf("%d,a,70,%d\n%[1]d,b,0,1024\n%[1]d,c,60,10240\n", 60*i, mib)
	}
	return text
}

func TestTheModelCountsExcessAndPause(t *testing.T) {
	never, _ := play(t, steady(10, 20480), 2, decide.Never, false)
	assert.InDelta(t, 100*30.0/130, never.LostPercent(), 1e-9)

	for _, served := range []bool{false, true} {
		result, moves := play(t, steady(10, 20480), 2, decide.Payoff, served)
		assert.Equal(t, []Move{{Label: "240", Workload: "c", To: "1"}}, moves)
		assert.InDelta(t, 5*30+60*15.0/60, result.Lost, 1e-9, "five samples of excess, and a pause of 10 s + 5 s")
	}
}

func TestOverfullMemoryIsCounted(t *testing.T) {
	result, _ := play(t, steady(3, 80<<10), 2, decide.Never, false)
	assert.Equal(t, 3, result.OverCapacity)
}

func TestAMoveThatDoesNotFitIsRefused(t *testing.T) {
	trace, err := ReadTrace(strings.NewReader(steady(2, 80<<10)))
	require.NoError(t, err)

	s := New(decide.Defaults(), false)
	for frame := range trace.Frames(2, 1, 80<<30) {
		s.Step(frame)
		s.move(frame, decide.Move{Workload: "a", From: "0", To: "1"})
	}

	assert.Zero(t, s.Moves)
	assert.Equal(t, 2, s.Refused)
}

func TestPayoffBeatsTheOthersOnBurstyDemand(t *testing.T) {
	// Every workload has rare bursts. Some are also busy, and which they are changes every 200 samples.
	random := rand.New(rand.NewPCG(1, 1))
	var text strings.Builder
	text.WriteString(header)
	for i := range 600 {
		for w := range 32 {
			busy := (i/200+w*w/3)%4 == 0
			demand := 0.0
			if random.Float64() < 0.02 || (busy && random.Float64() < 0.6) {
				demand = 30 + 70*random.Float64()
			}
			fmt.Fprintf(&text, "%d,w%d,%.1f,8000\n", 60*i, w, demand)
		}
	}

	never, _ := play(t, text.String(), 8, decide.Never, false)
	threshold, _ := play(t, text.String(), 8, decide.Threshold, false)
	payoff, _ := play(t, text.String(), 8, decide.Payoff, false)
	assert.Less(t, payoff.Lost, 0.9*never.Lost)
	assert.Less(t, payoff.Moves, threshold.Moves)
	assert.Zero(t, payoff.Refused+payoff.OverCapacity)
}

func TestTracesAsPeopleSaveThem(t *testing.T) {
	clean := header + "0,a,1.5,100\n0,b,2,100\n60,a,3,100\n"
	want, err := ReadTrace(strings.NewReader(clean))
	require.NoError(t, err)

	for name, text := range map[string]string{
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(clean, "\n", "\r"),
		"semicolons":     strings.NewReplacer(",", ";", ".", ",").Replace(clean),
		"title and gaps": "My fleet\n\n" + strings.ReplaceAll(clean, "\n", "\n,,,\n"),
		"two files":      header + "0,a,1.5,100\n" + header + "60,a,3,100\n0,b,2,100",
		"another order": "Workload\tNote\tMemory (MiB)\tTime (s)\tDemand percent\n" +
			"\"a\"\tx\t100 MiB\t0\t1.5%\nb\t\t100\t0\t2\na\t\t100\t60\t3\n",
		"spaces, a comma": strings.ReplaceAll(strings.ReplaceAll(clean, ",", " , "), "\n", ",\n"),
	} {
		got, err := ReadTrace(strings.NewReader(text))
		require.NoError(t, err, name)

		// Only the numbers of the lines may differ.
		for i := range got.rows {
			got.rows[i].line = want.rows[i].line
		}
		assert.Equal(t, want, got, name)
	}
}

func TestBadTracesNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "found no header",
		header + "0,a,1,1\n":         "two or more values",
		header + "0,a,NaN,1\n":       `line 2: demand_percent is "NaN"`,
		header + "0,a,1,-1\n":        "line 2: memory_mib",
		header + "0,a,1,\"1,024\"\n": "no thousands separator",
		header + "0,a,1,5,1\n":       "line 2: it has 5 values",
		strings.ReplaceAll(header+"0,a,1,23.362\n", ",", ";"): "can be read two ways",
		header + "0,,1,1\n":                    "workload is empty",
		header + "0,a,1,1\n0,a,2,1\n":          "line 3: workload \"a\" already has a row",
		header + "0,a,1,1\n1,a,1,1\n5,a,1,1\n": "line 4: time_s goes from 1 to 5",
		header + strings.Repeat("x", 1<<17):    "longer than",
	} {
		_, err := ReadTrace(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestAnyTextIsReadOrRefused(t *testing.T) {
	cell := rapid.SampledFrom([]string{"0", "1", "60", "a", "", `"`, "1e400", "-0", ";", "\r", "\x00", "memory_mib"})
	rapid.Check(t, func(t *rapid.T) {
		text := header
		for _, cells := range rapid.SliceOf(rapid.SliceOfN(cell, 3, 5)).Draw(t, "rows") {
			text += strings.Join(cells, ",") + "\n"
		}
		if trace, err := ReadTrace(strings.NewReader(text)); err == nil {
			require.Positive(t, trace.step)
		}
	})
}

func TestARecordingKeepsWhatNoWorkloadAccountsFor(t *testing.T) {
	var frames [][]Sample
	r := Recording{Play: func(f *Frame) { frames = append(frames, append([]Sample(nil), f.Samples...)) }}

	end := time.Unix(60, 0)
	r.AddGPU(end, time.Minute, GPU{ID: "0"}, 90, 100)
	r.AddWorkload(end, Sample{Workload: "a", Home: "0", Percent: 60, Bytes: 70})
	r.AddWorkload(end, Sample{Workload: "b", Home: "unmeasured", Percent: 60, Bytes: 70})
	r.AddGPU(end.Add(time.Minute), time.Minute, GPU{ID: "0"}, 5, 1)
	r.Flush()

	assert.Equal(t, [][]Sample{
		{{Home: "0", Percent: 30, Bytes: 30}, {Workload: "a", Home: "0", Percent: 60, Bytes: 70}},
		{{Home: "0", Percent: 5, Bytes: 1}},
	}, frames)
}
