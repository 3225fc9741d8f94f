package inspect

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/optional"
	"github.com/gpuyard/gpuyard/libs/events"
)

const seeds = 20

// seededSite varies the model and the number of nodes with the seed.
func seededSite(t *testing.T, seed int) *site {
	s := newSite(t, working)
	s.random = rand.New(rand.NewPCG(uint64(seed), 2))
	s.board = []board{h100, a100}[seed%2]
	s.nodes = 1 + seed/2%2
	return s
}

func (s *site) between(low, high float64) float64 { return low + (high-low)*s.random.Float64() }

// laterRank picks a rank that is not the first on its node.
func (s *site) laterRank() int { return s.random.IntN(s.nodes)*s.gpus + 1 + s.random.IntN(s.gpus-1) }

// checkpoints pauses a job for three minutes in every twelve. If they spin, its ranks wait for the first to write.
func checkpoints(job script, spins bool) script {
	return func(rank int, elapsed time.Duration) load {
		l := job(rank, elapsed)
		if elapsed%(12*time.Minute) >= 9*time.Minute {
			l.work = 0
			l.spins = spins && rank != 0
		}
		return l
	}
}

// leaking has every rank's memory grow from a time on. The first holds the most.
func leaking(from time.Duration, bytesPerHour float64) script {
	return func(rank int, elapsed time.Duration) load {
		return load{work: 94, bytes: 30*gib - float64(rank<<20) + bytesPerHour*(elapsed-from).Hours()}
	}
}

// plant begins one kind of trouble in a job that has been working.
type plant struct {
	name   string
	kind   events.FindingKind
	cause  string
	within time.Duration
	begin  func(s *site)
}

var plants = []plant{
	{name: "idle", kind: events.FindingIdle, within: 31 * time.Minute, begin: func(s *site) {
		s.script = steady(load{})
	}},
	{name: "hung", kind: events.FindingHung, within: 12 * time.Minute, begin: func(s *site) {
		s.script = steady(load{spins: true})
	}},
	{name: "hung, with one rank at rest", kind: events.FindingHung, within: 12 * time.Minute, begin: func(s *site) {
		s.script = steady(load{spins: true}).except(s.laterRank(), load{})
	}},
	{name: "hung, by power and utilisation alone", kind: events.FindingHung, within: 12 * time.Minute, begin: func(s *site) {
		s.script = steady(load{spins: true})
		s.edit = onlyPowerAndUtilization
	}},
	{name: "straggler by heat", kind: events.FindingStraggler, cause: causeHeat, within: 13 * time.Minute, begin: func(s *site) {
		slowedBy := s.between(0.25, 0.5)
		peers := steady(load{work: 94 * (1 - slowedBy), spins: s.random.IntN(2) == 0})
		s.script = peers.except(s.random.IntN(s.nodes*s.gpus), load{work: 97, slowedBy: slowedBy, hot: true})
	}},
	{name: "straggler that pauses", kind: events.FindingStraggler, cause: causeClock, within: 20 * time.Minute, begin: func(s *site) {
		slowedBy := s.between(0.25, 0.5)
		peers := steady(load{work: 94 * (1 - slowedBy)})
		s.script = checkpoints(peers.except(s.random.IntN(s.nodes*s.gpus), load{work: 94, slowedBy: slowedBy}), false)
	}},
	{name: "straggler by its link", kind: events.FindingStraggler, cause: causeLink, within: 13 * time.Minute, begin: func(s *site) {
		s.script = steady(load{work: s.between(45, 65)}).except(s.random.IntN(s.nodes*s.gpus), load{work: 94, narrow: true})
	}},
	{name: "straggler of no known cause", kind: events.FindingStraggler, within: 13 * time.Minute, begin: func(s *site) {
		s.script = steady(load{work: s.between(45, 65)}).except(s.laterRank(), load{work: 94})
	}},
	{name: "leak", kind: events.FindingLeak, within: 13 * time.Minute, begin: func(s *site) {
		s.script = leaking(s.now.Sub(start), s.between(6, 60)*gib)
	}},
	{name: "exceeded", kind: events.FindingExceeded, within: 5 * time.Second, begin: func(s *site) {
		s.gpus = 1
		s.edit = underGrant
		s.grant(events.GrantGranted, int64(s.between(10, 29)*gib), gpuID(0, 0))
	}},
	{name: "fault", kind: events.FindingFault, cause: "xid", within: 5 * time.Second, begin: func(s *site) {
		index := s.random.IntN(s.gpus)
		s.xid79(gpuID(0, index))
		s.script = steady(load{gone: true}).except(index, load{health: events.HealthLost})
	}},
	{name: "silent", kind: events.FindingSilent, within: 65 * time.Second, begin: func(s *site) {
		s.edit = func(m *events.Measurement) bool { return m.Node != "n0" }
	}},
}

// The log of this test has the figures of docs/benchmarks.md.
func TestEachKindIsFoundInNoise(t *testing.T) {
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			var delays []time.Duration
			for seed := range seeds {
				s := seededSite(t, seed)
				s.run(time.Duration(s.between(10, 14) * float64(time.Minute)))
				planted := s.now
				p.begin(s)
				for s.now.Sub(planted) < p.within && len(s.changes) == 0 {
					s.run(s.interval)
				}

				if assert.Equal(t, []string{string(p.kind) + " open"}, s.story(), "seed %d", seed) {
					assert.Equal(t, p.cause, optional.OrZero(s.changes[0].Cause), "seed %d", seed)
					delays = append(delays, s.changes[0].Time().Sub(planted))
				}
			}

			require.NotEmpty(t, delays)
			slices.Sort(delays)
			t.Logf("found %d of %d, after %v at the median and %v at most", len(delays), seeds, delays[len(delays)/2], slices.Max(delays))
		})
	}
}

// healthyJobs look like trouble in one way or another.
var healthyJobs = map[string]func(s *site) script{
	"pipeline stages of unequal load": func(s *site) script {
		stages := []float64{s.between(35, 99), s.between(35, 99), s.between(35, 99), 99}
		spins := s.random.IntN(2) == 0
		return func(rank int, _ time.Duration) load { return load{work: stages[rank%len(stages)], spins: spins} }
	},
	"one heavy stage": func(s *site) script {
		return steady(load{work: s.between(40, 70)}).except(s.laterRank(), load{work: 99})
	},
	"one light stage, whose card lowers its clock": func(s *site) script {
		return working.except(s.laterRank(), load{work: 30, slowedBy: 0.4})
	},
	"a busier first rank": func(s *site) script {
		return steady(load{work: s.between(40, 70)}).except(0, load{work: 99})
	},
	"a stage that waits for the others, whose card lowers its clock": func(s *site) script {
		return working.except(s.laterRank(), load{work: 60, slowedBy: 0.3})
	},
	"small kernels with short gaps between them": func(s *site) script {
		s.edit = eachDevice(func(d *events.Device) { d.ComputeUtilization = new(events.Percent(s.between(91, 95))) })
		return steady(load{work: 4, spins: true})
	},
	"a server that decodes lightly after a rush, known by power and utilisation": func(s *site) script {
		s.edit = onlyPowerAndUtilization
		return steady(load{work: 99}).then(8*time.Minute, steady(load{work: 22, spins: true}))
	},
	"a first rank that becomes busier, and meets its power limit": func(s *site) script {
		return working.then(8*time.Minute, steady(load{work: 55}).except(0, load{work: 99, slowedBy: 0.22}))
	},
	"a first rank that evaluates while the others spin": func(*site) script {
		return working.then(8*time.Minute, steady(load{spins: true}).except(0, load{work: 70}))
	},
	"pauses for checkpoints":               func(*site) script { return checkpoints(working, false) },
	"pauses in which the other ranks spin": func(*site) script { return checkpoints(working, true) },
	"light work that keeps the GPU busy":   func(*site) script { return steady(load{work: 12, spins: true}) },
	"a narrow link that holds nobody back": func(*site) script { return working.except(3, load{work: 94, narrow: true}) },
	"half of the cards under a lower limit": func(*site) script {
		return func(rank int, _ time.Duration) load { return load{work: 94, slowedBy: 0.3 * float64(rank%2)} }
	},
	"a model that loads for a quarter of an hour": func(*site) script {
		loading := func(_ int, elapsed time.Duration) load { return load{bytes: gib + 240*gib*elapsed.Hours()} }
		return script(loading).then(15*time.Minute, steady(load{work: 94, bytes: 61 * gib}))
	},
	"memory that steps up a few times": func(*site) script {
		return func(_ int, elapsed time.Duration) load {
			return load{work: 94, bytes: 60*gib + gib*float64(min(elapsed/(2*time.Minute), 8))}
		}
	},
	"a cache that fills and levels off": func(*site) script {
		return func(_ int, elapsed time.Duration) load {
			return load{work: 94, bytes: 70*gib - 60*gib*math.Exp(-elapsed.Minutes()/10)}
		}
	},
}

func TestHealthyJobsRaiseNothing(t *testing.T) {
	for name, job := range healthyJobs {
		t.Run(name, func(t *testing.T) {
			for seed := range seeds {
				s := seededSite(t, seed)
				s.script = job(s)
				s.run(26 * time.Minute)
				require.Empty(t, s.story(), "seed %d", seed)
			}
		})
	}
}
