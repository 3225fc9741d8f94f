package owner

import (
	"cmp"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// The variables that `gpuyard run` sets for its job.
const (
	grantVariable = "GPUYARD_GRANT_ID"
	jobVariable   = "GPUYARD_JOB_ID"
)

// maxLaunchers bounds the launchers that are remembered by grant.
const maxLaunchers = 1024

// launcher is what is known of the `gpuyard run` that started a job. It is empty for any other job.
type launcher struct {
	grant string
	job   string
	user  string
}

// launcherOf finds the grant of a process, or of the nearest ancestor that has one. The user is that of the oldest
// ancestor under the same grant, which comes before any sudo.
func (r *Resolver) launcherOf(stat proc.Stat) launcher {
	var found launcher
	oldestPID := 0
	for ancestor := range r.lineage(stat) {
		env := r.Proc.Environment(ancestor.PID, grantVariable, jobVariable)
		if len(env) == 0 {
			continue
		}

		current := launcher{grant: env[grantVariable], job: env[jobVariable]}
		if oldestPID == 0 || current == found {
			found = current
			oldestPID = ancestor.PID
		}
	}
	if oldestPID == 0 {
		return launcher{}
	}

	if uid, known := r.Proc.UID(oldestPID); known {
		found.user = r.users.name(uid)
	}
	return found
}

// launcherByGrant finds the launcher of a container that names a grant. The `docker run` behind it is no ancestor of
// its processes, so all of the host's processes are searched, once for each grant.
func (r *Resolver) launcherByGrant(grant string) launcher {
	found, known := r.launchers[grant]
	if known {
		return found
	}

	for _, pid := range r.Proc.PIDs() {
		if r.Proc.Environment(pid, grantVariable)[grantVariable] != grant || r.cgroupOf(pid).inContainer() {
			continue
		}
		if stat, alive := r.Proc.Stat(pid); alive {
			found = r.launcherOf(stat)
			break
		}
	}

	if r.launchers == nil || len(r.launchers) == maxLaunchers {
		r.launchers = map[string]launcher{}
	}
	r.launchers[grant] = found
	return found
}

// apply gives an owner its grant. A job under `gpuyard run` also gets the name that it keeps on every node.
func (l launcher) apply(owner Owner) Owner {
	if l.job != "" {
		user := cmp.Or(l.user, owner.User)
		labels := owner.Labels
		owner = newOwner(kindRun, user, l.job, user)
		owner.Labels = labels
	}
	owner.Grant = l.grant
	return owner
}
