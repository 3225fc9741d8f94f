package sim

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

// ServingParts is how many GPUs, at the start of each group, serve a model.
const ServingParts = 4

// The parts of the other GPUs in the scenario, by their number in their group.
const (
	partTrainingA  = ServingParts + iota // one Slurm job on two GPUs
	partTrainingB                        // the second GPU of that job
	partIdleHolder                       // a notebook that holds memory and computes nothing
	partFailing                          // a training job, on a GPU that is lost once a day
	partLeaking                          // a container whose memory grows
	partUnused                           // allocated to a pod that has no process on it
	partHot                              // throttled every afternoon
	PartFree                             // nothing runs here, unless Fleet.Start adds it
	partOverloaded                       // two containers that want more than the whole GPU
	partLight                            // a container that needs little
	partMoveSource                       // where the daily moved job starts
	partMoveTarget                       // where it moves to
	groupSize
)

// The daily timetable. Each name in At is a time of day, and each in For a length.
const (
	lossAt  = 3*time.Hour + 10*time.Minute
	lossFor = 40 * time.Minute

	throttleAt  = 14 * time.Hour
	throttleFor = 95 * time.Minute

	crashAt = 20*time.Hour + 25*time.Minute

	movedJobAt  = 9 * time.Hour
	movedJobFor = 9 * time.Hour
	moveAt      = 11 * time.Hour
	movePause   = 19 * time.Second
)

// tenant is a workload on one GPU.
type tenant struct {
	workload    string
	user        string
	program     string
	allocatedBy string // the scheduler that gave it the GPU, if any
	grantID     string
	bytes       int64   // with none, it has no process on the GPU
	demand      float64 // the percent of the GPU that it would use alone
	listens     []string
}

// gpuState is what runs on a GPU, and how the GPU is doing.
type gpuState struct {
	tenants []tenant
	health  events.Health // empty when it is healthy
}

// running is the state of a healthy GPU with these tenants.
func running(tenants ...tenant) gpuState { return gpuState{tenants: tenants} }

// state is what the scenario puts on the GPU at this time.
func (g gpuAt) state() gpuState {
	switch part := g.part(); part {
	case partTrainingA, partTrainingB:
		return running(g.training("vision", 6*time.Hour))

	case partIdleHolder:
		return running(tenant{
			workload:    g.named("slurm:speech/40112"),
			user:        "speech",
			program:     "jupyter-lab",
			allocatedBy: "slurm",
			bytes:       g.memory(0.42),
		})

	case partFailing:
		if g.during(lossAt, lossFor) {
			return gpuState{health: events.HealthLost}
		}
		return running(g.training("language", 8*time.Hour))

	case partLeaking:
		_, age := g.cycle(8 * time.Hour)
		return running(g.container("search", "embedder", 0.15+0.1*age.Hours(), 35+20*g.daylight()))

	case partUnused:
		return running(tenant{
			workload:    g.named("k8s:vision/notebook/jupyter"),
			user:        "vision",
			allocatedBy: "kubernetes",
		})

	case partHot:
		state := running(g.container("media", "transcoder", 0.3, 45+30*g.daylight()))
		if g.during(throttleAt, throttleFor) {
			state.health = events.HealthThrottled
		}
		return state

	case PartFree:
		return gpuState{}

	case partOverloaded:
		return running(g.container("search", "reranker", 0.3, 72), g.container("speech", "transcriber", 0.2, 58))

	case partLight:
		return running(g.container("media", "thumbnails", 0.1, 12))

	case partMoveSource, partMoveTarget:
		return g.aroundTheMove(part == partMoveTarget)

	default:
		return running(g.modelServer())
	}
}

// modelServer is a vLLM pod that is busier by day.
func (g gpuAt) modelServer() tenant {
	return tenant{
		workload:    g.named(fmt.Sprint("k8s:inference/chat-", g.part(), "/vllm")),
		user:        "inference",
		program:     "vllm",
		allocatedBy: "kubernetes",
		bytes:       g.memory(0.9),
		demand:      22 + 50*g.daylight() + 12*g.noise(0, 40*time.Minute) + 9*g.noise(1, 15*time.Second),
	}
}

// training is one Slurm job after another, each of the given length.
func (g gpuAt) training(account string, length time.Duration) tenant {
	job, age := g.cycle(length)
	t := tenant{
		workload:    g.named(fmt.Sprint("slurm:", account, "/", 41000+job%9000)),
		user:        account,
		program:     "python",
		allocatedBy: "slurm",
		bytes:       g.memory(0.72 + 0.04*float64(job%4)),
		demand:      93 + 5*g.noise(0, 3*time.Minute),
	}

	// Every hour, the job pauses to write a checkpoint.
	if age%time.Hour < 3*time.Minute {
		t.demand = 8
	}
	return t
}

// container is a Docker workload whose demand wanders around a mean.
func (g gpuAt) container(user, name string, memoryShare, demand float64) tenant {
	channel := uint64(len(name)) // so that two containers on one GPU do not move together
	return tenant{
		workload: g.named("docker:" + user + "/" + name),
		user:     user,
		program:  "python",
		bytes:    g.memory(memoryShare),
		demand:   demand * (1 + 0.12*g.noise(channel, 25*time.Minute) + 0.06*g.noise(channel+64, 20*time.Second)),
	}
}

// aroundTheMove is the state of the source or the target of the daily move. Each morning
// a job joins a service on the source, and two hours later it moves to the target.
func (g gpuAt) aroundTheMove(isTarget bool) (state gpuState) {
	if !isTarget {
		state = running(g.container("search", "indexer", 0.25, 55))
	}

	jobRuns := g.during(movedJobAt, movedJobFor) && !g.during(moveAt, movePause)
	moved := g.timeOfDay() >= moveAt+movePause
	if jobRuns && moved == isTarget {
		job := g.movedJob()
		job.grantID = g.grantID(moved)
		state.tenants = append(state.tenants, job)
	}
	return state
}

// movedJob is the job that moves on this day.
func (g gpuAt) movedJob() tenant {
	date, _ := g.cycle(day)
	return tenant{
		workload: g.named(fmt.Sprint("run:language/finetune-", date)),
		user:     "language",
		program:  "python",
		bytes:    g.memory(0.375),
		demand:   75 + 6*g.noise(2, 10*time.Minute),
	}
}

// grantID is that of the moved job, before or after its move.
func (g gpuAt) grantID(moved bool) string {
	return events.ContentID("sim grant", g.movedJob().workload, fmt.Sprint(moved))
}
