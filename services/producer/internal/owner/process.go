package owner

import (
	"cmp"
	"fmt"
	"iter"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

const maxAncestors = 32

func (r *Resolver) ownerOf(p *Process) Owner {
	var o Owner
	switch user := r.userOf(p.stat.PID, p.place); p.place.kind {
	case kindPod:
		o = r.podOwner(p)
	case kindDocker, kindPodman:
		if o = r.containerOwner(p.place, p.stat.PID); o.Grant != "" {
			return o
		}
	case kindSlurm:
		o = r.slurmOwner(p.place.id, user)
	case kindMesos:
		framework := r.inherited(p.stat, "MESOS_FRAMEWORK_ID")
		o = newOwner(kindMesos, cmp.Or(framework, user), proc.Text(p.place.id), user)
	case kindSystemd:
		o = newOwner(kindSystemd, user, proc.Text(p.place.id)+"@"+r.Node, user)
	default:
		o = r.programOwner(p.stat, user)
	}
	return r.launcherOf(p.stat).adopt(o)
}

// userOf prefers the user who logged in, so that sudo hides nobody.
func (r *Resolver) userOf(pid int, at place) string {
	if uid, err := strconv.Atoi(at.uid); err == nil && uid != 0 {
		return r.users.name(uid)
	}
	if uid, known := r.Proc.UID(pid); known {
		return r.users.name(uid)
	}
	return ""
}

// lineage yields a process and then its ancestors, short of init.
func (r *Resolver) lineage(s proc.Stat) iter.Seq[proc.Stat] {
	return func(yield func(proc.Stat) bool) {
		for depth, alive := 0, true; alive && depth < maxAncestors && yield(s) && s.Parent > 1; depth++ {
			s, alive = r.Proc.Stat(s.Parent)
		}
	}
}

// inherited looks in the ancestors too: a process that sets its title, as vLLM's do, overwrites its environment.
func (r *Resolver) inherited(s proc.Stat, name string) string {
	for ancestor := range r.lineage(s) {
		if value := r.Proc.Environment(ancestor.PID, name)[name]; value != "" {
			return value
		}
	}
	return ""
}

// program is the kernel's name for the process, completed from the executable's where that was cut short.
func (r *Resolver) program(s proc.Stat) string {
	const cut = 15
	if len(s.Command) == cut {
		exe, _ := os.Readlink(r.Proc.Path(s.PID, "exe"))
		if name := path.Base(strings.TrimSuffix(exe, " (deleted)")); strings.HasPrefix(name, s.Command) {
			return proc.Text(name)
		}
	}
	name, _, _ := strings.Cut(s.Command, " ") // a title can hold arguments
	return proc.Text(name)
}

// programOwner names a job after its first process, with a mark that no other job on any node has.
func (r *Resolver) programOwner(s proc.Stat, user string) Owner {
	first := s
	for ancestor := range r.lineage(s) {
		if ancestor != s && !sameJob(ancestor, first) {
			break
		}
		first = ancestor
	}
	mark := events.ContentID(r.Node, r.boot, fmt.Sprint(first.PID, first.Start))[:markLength]
	return newOwner(kindProcess, user, r.program(first)+"@"+mark, user)
}

const markLength = 12

var (
	jobLaunchers = []string{"torchrun", "pt_elastic", "accelerate", "deepspeed", "mpirun", "mpiexec", "orted", "prted", "prterun", "vllm"}
	shells       = []string{"sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh"}
)

// sameJob takes a child for a worker of its parent if it is a fork of it, or the parent is a known launcher.
func sameJob(parent, child proc.Stat) bool {
	return !slices.Contains(shells, parent.Command) && (parent.Command == child.Command || slices.Contains(jobLaunchers, parent.Command) ||
		strings.HasPrefix(child.Command, "VLLM::") || strings.HasPrefix(child.Command, "sglang::"))
}

// launcher is what `gpuyard run` tells its job.
type launcher struct{ grant, job, user string }

const grantVariable, jobVariable = "GPUYARD_GRANT_ID", "GPUYARD_JOB_ID"

// launcherOf finds the nearest grant in a lineage. The user is that of the oldest process under it, before any sudo.
func (r *Resolver) launcherOf(s proc.Stat) (l launcher) {
	oldest := 0
	for ancestor := range r.lineage(s) {
		env := r.Proc.Environment(ancestor.PID, grantVariable, jobVariable)
		if oldest == 0 {
			l = launcher{grant: env[grantVariable], job: env[jobVariable]}
		}
		if len(env) > 0 && env[grantVariable] == l.grant && env[jobVariable] == l.job {
			oldest = ancestor.PID
		}
	}
	if oldest == 0 {
		return l
	}
	if uid, known := r.Proc.UID(oldest); known {
		l.user = r.users.name(uid)
	}
	return l
}

// launcherByGrant finds the `docker run` behind a labelled container, which is no ancestor of its processes.
func (r *Resolver) launcherByGrant(grant string) launcher {
	const maxRemembered = 1024
	l, known := r.launchers[grant]
	if known {
		return l
	}
	for _, pid := range r.Proc.PIDs() {
		if r.Proc.Environment(pid, grantVariable)[grantVariable] == grant && !r.place(pid).contained() {
			if s, alive := r.Proc.Stat(pid); alive {
				l = r.launcherOf(s)
				break
			}
		}
	}
	if r.launchers == nil || len(r.launchers) == maxRemembered {
		r.launchers = map[string]launcher{}
	}
	r.launchers[grant] = l
	return l
}

// adopt gives a job under `gpuyard run` the name that it keeps on every node.
func (l launcher) adopt(o Owner) Owner {
	if l.job != "" {
		user, labels := cmp.Or(l.user, o.User), o.Labels
		o = newOwner(kindRun, user, l.job, user)
		o.Labels = labels
	}
	o.Grant = l.grant
	return o
}
