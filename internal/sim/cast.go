package sim

import (
	"fmt"
	"time"

	"github.com/gpuyard/gpuyard/libs/events"
)

type model struct {
	name     string
	bytes    int64
	watts    float64
	clockMHz int64
}

var models = []model{
	{"Simulated H100 80GB", 80 << 30, 700, 1980}, {"Simulated A100 80GB", 80 << 30, 400, 1410},
	{"Simulated L40S", 48 << 30, 350, 2520}, {"Simulated RTX 6000", 48 << 30, 300, 2505},
}

// The parts, by a GPU's number in its troupe. The first four serve a model.
const (
	ServingParts = 4

	partTrainingA = iota + 3
	partTrainingB
	partIdleHolder
	partFailing
	partLeaking
	partUnused
	partHot
	PartFree
	partOverloaded
	partLight
	partMoveSource
	partMoveTarget
	parts
)

// The daily timetable.
const (
	lossAt, lossFor         = 3*time.Hour + 10*time.Minute, 40 * time.Minute
	throttleAt, throttleFor = 14 * time.Hour, 95 * time.Minute
	crashAt                 = 20*time.Hour + 25*time.Minute
	movedJobAt, movedJobFor = 9 * time.Hour, 9 * time.Hour
	moveAt, movePause       = 11 * time.Hour, 19 * time.Second
)

// tenant is a workload on one GPU. With no bytes it has no process there.
type tenant struct {
	workload, user, program string
	givenBy, grantID        string
	bytes                   int64
	demand                  float64
	listens                 []string
}

// scene is what is on a GPU.
type scene struct {
	tenants []tenant
	health  events.Health // empty when well
}

func with(tenants ...tenant) scene { return scene{tenants: tenants} }

func (m moment) play() scene {
	switch part := m.number % parts; part {
	case partTrainingA, partTrainingB:
		return with(m.training("vision", 6*time.Hour))
	case partIdleHolder:
		return with(tenant{workload: m.named("slurm:speech/40112"), user: "speech", program: "jupyter-lab", givenBy: "slurm", bytes: m.memory(0.42)})
	case partFailing:
		if m.during(lossAt, lossFor) {
			return scene{health: events.HealthLost}
		}
		return with(m.training("language", 8*time.Hour))
	case partLeaking:
		_, age := m.cycle(8 * time.Hour)
		return with(m.container("search", "embedder", 0.15+0.1*age.Hours(), 35+20*m.daylight()))
	case partUnused:
		return with(tenant{workload: m.named("k8s:vision/notebook/jupyter"), user: "vision", givenBy: "kubernetes"})
	case partHot:
		s := with(m.container("media", "transcoder", 0.3, 45+30*m.daylight()))
		if m.during(throttleAt, throttleFor) {
			s.health = events.HealthThrottled
		}
		return s
	case PartFree:
		return scene{}
	case partOverloaded:
		return with(m.container("search", "reranker", 0.3, 72), m.container("speech", "transcriber", 0.2, 58))
	case partLight:
		return with(m.container("media", "thumbnails", 0.1, 12))
	case partMoveSource, partMoveTarget:
		return m.aroundTheMove(part == partMoveTarget)
	default:
		return with(tenant{
			workload: m.named(fmt.Sprint("k8s:inference/chat-", part, "/vllm")), user: "inference", program: "vllm", givenBy: "kubernetes",
			bytes: m.memory(0.9), demand: 22 + 50*m.daylight() + 12*m.noise(0, 40*time.Minute) + 9*m.noise(1, 15*time.Second),
		})
	}
}

// training is one Slurm job after another, each of which rests for a checkpoint every hour.
func (m moment) training(account string, length time.Duration) tenant {
	job, age := m.cycle(length)
	t := tenant{
		workload: m.named(fmt.Sprint("slurm:", account, "/", 41000+job%9000)), user: account, program: "python", givenBy: "slurm",
		bytes: m.memory(0.72 + 0.04*float64(job%4)), demand: 93 + 5*m.noise(0, 3*time.Minute),
	}
	if age%time.Hour < 3*time.Minute {
		t.demand = 8
	}
	return t
}

func (m moment) container(user, name string, memory, demand float64) tenant {
	channel := uint64(len(name))
	return tenant{
		workload: m.named("docker:" + user + "/" + name), user: user, program: "python", bytes: m.memory(memory),
		demand: demand * (1 + 0.12*m.noise(channel, 25*time.Minute) + 0.06*m.noise(channel+64, 20*time.Second)),
	}
}

// aroundTheMove has a job that crowds a service each morning, and moves to the next GPU two hours later.
func (m moment) aroundTheMove(onTarget bool) (s scene) {
	if !onTarget {
		s = with(m.container("search", "indexer", 0.25, 55))
	}
	moved := !m.during(0, moveAt+movePause)
	if m.during(movedJobAt, movedJobFor) && !m.during(moveAt, movePause) && moved == onTarget {
		job := m.movedJob()
		job.grantID = m.grantID(moved)
		s.tenants = append(s.tenants, job)
	}
	return s
}

func (m moment) movedJob() tenant {
	date, _ := m.cycle(day)
	return tenant{
		workload: m.named(fmt.Sprint("run:language/finetune-", date)), user: "language", program: "python",
		bytes: m.memory(0.375), demand: 75 + 6*m.noise(2, 10*time.Minute),
	}
}

// grantID is that of the moved job, before or after its move.
func (m moment) grantID(moved bool) string {
	return events.ContentID("sim grant", m.movedJob().workload, fmt.Sprint(moved))
}

// incident is a fault that the timetable holds.
type incident struct {
	at     time.Time
	kind   events.FaultKind
	class  events.FaultClass
	code   int64
	detail string
}

var timetable = []struct {
	part  int
	clock time.Duration
	incident
}{
	{partFailing, lossAt, incident{kind: events.FaultXID, class: events.ClassHardware, code: 79, detail: "the GPU has fallen off the bus"}},
	{partFailing, lossAt + time.Second, incident{kind: events.FaultLost, class: events.ClassHardware, detail: "the GPU does not answer"}},
	{partFailing, lossAt + lossFor, incident{kind: events.FaultRecovered, class: events.ClassInfo, detail: "the GPU answers again"}},
	{partHot, throttleAt, incident{kind: events.FaultThrottled, class: events.ClassInfo, code: 0x40, detail: "heat slows the GPU"}},
	{partLeaking, crashAt, incident{kind: events.FaultXID, class: events.ClassApplication, code: 31, detail: "a kernel read memory that was not its own"}},
}

// incidents returns a GPU's faults after one time and up to another.
func incidents(g gpu, after, until time.Time) (found []incident) {
	for _, entry := range timetable {
		if entry.at = lastAt(g, entry.clock, until); entry.part == g.number%parts && entry.at.After(after) {
			found = append(found, entry.incident)
		}
	}
	return found
}

// lastAt is the latest time, up to another, at which a GPU's timetable showed a time of day.
func lastAt(g gpu, clock time.Duration, until time.Time) time.Time {
	_, now := moment{gpu: g, at: until}.cycle(day)
	return until.Add(-((now - clock + day) % day))
}
