// Package owner says whose each GPU process is, who was given each card, and where workloads listen.
//
// It reads cgroups from /proc, and asks Docker, the kubelet and the API server for names. Those are asked in the
// background: a tick waits a second at most, and a process that could not be named is tried again.
package owner

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
	"github.com/gpuyard/gpuyard/services/producer/internal/docker"
	"github.com/gpuyard/gpuyard/services/producer/internal/kube"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// Config says where to look. An empty socket is not asked.
type Config struct {
	Node                        string
	Proc                        proc.FS
	DockerSocket, KubeletSocket string
	API                         *kube.API
	Labels                      []string      // of pods and containers, to keep
	Refresh                     time.Duration // for allocations, listeners and unnamed processes
	Wait                        time.Duration // for answers, in one tick
}

// Owner is a workload. An empty field is unknown.
type Owner struct {
	Workload, Scope, User, Controller, Grant string
	Labels                                   map[string]string
	Namespace, Pod, Container                string // of a pod

	guessed bool // a name was missing, and a later look may find it
}

// Process is a GPU process.
type Process struct {
	Owner
	Program string

	stat     proc.Stat
	watch    *proc.Watch
	place    place
	card     card.Identity
	due      time.Time // for naming it again; zero while it is new
	listedAs string    // its container's name when it was named
	sockets  socketSet
}

// View is the node at one tick.
type View struct {
	Processes   map[int]*Process            // without those that /proc does not show
	Allocations map[string][]Allocation     // by card identifier; a card is missing if its allocations are unknown
	Listens     map[string][]netip.AddrPort // by workload
	Addresses   []netip.Addr
}

// Resolver is not safe for concurrent use.
type Resolver struct {
	Config
	boot  string
	users users

	containers  poller[map[string]docker.Container]
	assignments poller[[]kube.Assignment]
	pods        poller[map[string]kube.Pod]
	jobs        poller[map[string]slurmJob]

	processes map[int]*Process
	launchers map[string]launcher // by grant
	network   network
}

// New returns a resolver that has asked nothing yet.
func New(c Config) *Resolver {
	r := &Resolver{Config: c, boot: c.Proc.BootID(), users: users{proc: c.Proc}}
	r.containers.period, r.assignments.period, r.jobs.period, r.pods.period = c.Refresh, c.Refresh, c.Refresh, 6*c.Refresh
	r.jobs.fetch = (&slurmScan{proc: c.Proc}).jobs
	if c.DockerSocket != "" {
		r.containers.fetch = docker.New(c.DockerSocket).Containers
	}
	if c.KubeletSocket != "" {
		r.assignments.fetch = func(ctx context.Context) ([]kube.Assignment, error) { return kube.Assignments(ctx, c.KubeletSocket) }
	}
	if c.API != nil {
		r.pods.fetch = c.API.Pods
	}
	return r
}

// The names of the sources. The first three are also the sources of allocations.
const (
	SourceDocker  = "docker"
	SourceKubelet = "kubernetes"
	SourceSlurm   = "slurm"
	SourceAPI     = "kubernetes API"
)

// Sources reports on each source as of the last Resolve.
func (r *Resolver) Sources() []Status {
	return []Status{r.containers.status(SourceDocker), r.assignments.status(SourceKubelet), r.jobs.status(SourceSlurm), r.pods.status(SourceAPI)}
}

// Resolve names the processes of the cards, which include their slices.
func (r *Resolver) Resolve(ctx context.Context, now time.Time, cards []card.Card) View {
	arrived := r.track(cards)
	r.ask(ctx, now, arrived)
	for _, p := range r.processes {
		if !now.Before(p.due) || p.listedAs != r.containers.value[p.place.id].Name() {
			r.name(p, now)
		}
	}
	r.network.update(r, now, len(arrived) > 0)
	return View{Processes: r.processes, Allocations: r.allocations(cards), Listens: r.network.listens, Addresses: r.network.addresses}
}

// track brings the set of processes up to date, and returns the kinds of those that are new.
func (r *Resolver) track(cards []card.Card) map[kind]bool {
	current, arrived := make(map[int]*Process, len(r.processes)), map[kind]bool{}
	for _, c := range cards {
		for _, use := range c.Processes {
			if current[use.PID] == nil {
				if p := r.follow(use.PID, c.Identity); p != nil {
					current[use.PID] = p
				}
			}
		}
	}
	for pid, p := range r.processes {
		if current[pid] != p {
			p.watch.Close()
		}
	}
	for _, p := range current {
		if p.due.IsZero() {
			arrived[p.place.kind] = true
		}
	}
	r.processes = current
	return arrived
}

// follow returns the process that has a PID now. One whose start time differs is new; so is one that has run another
// program. One that has just ended keeps its name while the driver still lists it.
func (r *Resolver) follow(pid int, on card.Identity) *Process {
	p := r.processes[pid]
	if p != nil && p.watch.Unchanged() {
		return p
	}
	stat, alive := r.Proc.Stat(pid)
	if !alive || p != nil && p.stat.Start == stat.Start && p.stat.Command == stat.Command {
		return p
	}
	return &Process{stat: stat, watch: r.Proc.Watch(stat), place: r.place(pid), card: on}
}

// Close lets go of the processes.
func (r *Resolver) Close() { r.track(nil) }

func (r *Resolver) place(pid int) place { return parseCgroup(string(r.Proc.Read(pid, "cgroup"))) }

func (r *Resolver) ask(ctx context.Context, now time.Time, arrived map[kind]bool) {
	deadline := time.Now().Add(r.Wait)
	for _, wait := range []func(time.Time){
		r.containers.start(ctx, now, arrived[kindDocker] || arrived[kindPodman] || arrived[kindPod]),
		r.assignments.start(ctx, now, arrived[kindPod]),
		r.pods.start(ctx, now, arrived[kindPod]),
		r.jobs.start(ctx, now, arrived[kindSlurm]),
	} {
		wait(deadline)
	}
}

// name names a process. A pod's labels can change, so pods are named again from time to time.
func (r *Resolver) name(p *Process, now time.Time) {
	if _, alive := r.Proc.Stat(p.stat.PID); !alive && !p.due.IsZero() {
		return
	}
	p.Program, p.listedAs = r.program(p.stat), r.containers.value[p.place.id].Name()
	if o := r.ownerOf(p); !o.guessed || p.guessed || p.due.IsZero() {
		p.Owner = o
	}
	switch {
	case p.guessed:
		p.due = now.Add(r.Refresh)
	case p.place.kind == kindPod:
		p.due = now.Add(r.pods.period)
	default:
		p.due = now.AddDate(100, 0, 0)
	}
}

func newOwner(k kind, scope, name, user string) Owner {
	scope = strings.ReplaceAll(proc.Text(scope), "/", "_")
	if scope == "" {
		scope = "unknown"
	}
	return Owner{Workload: k.String() + ":" + scope + "/" + name, Scope: scope, User: proc.Text(user)}
}
