package owner

import (
	"bytes"
	"cmp"
	"context"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// slurmJob is what the processes of one job say of it.
type slurmJob struct {
	id, account string // id is empty while no process shows the job's environment
	uid         int
	gpus        []string
}

// slurmScan finds jobs among all processes, since a job that runs nothing on its GPUs still holds them.
type slurmScan struct {
	proc    proc.FS
	seen    map[int]*slurmProcess
	present bool
}

type slurmProcess struct {
	looks int
	key   string // the job's name in the cgroup
	job   slurmJob
}

// jobs returns the jobs by their names in cgroups.
func (s *slurmScan) jobs(context.Context) (map[string]slurmJob, error) {
	seen, jobs := make(map[int]*slurmProcess, len(s.seen)), map[string]slurmJob{}
	for _, pid := range s.proc.PIDs() {
		p := cmp.Or(s.seen[pid], &slurmProcess{})
		// The first look may come before the process has joined its cgroup, or run its program.
		if p.looks++; p.looks <= 2 {
			s.look(pid, p)
		}
		if seen[pid] = p; p.key != "" {
			jobs[p.key] = jobs[p.key].merge(p.job)
		}
	}
	if s.seen = seen; !s.present {
		return nil, fs.ErrNotExist
	}
	return jobs, nil
}

func (s *slurmScan) look(pid int, p *slurmProcess) {
	cgroup := s.proc.Read(pid, "cgroup")
	if !bytes.Contains(cgroup, []byte("/slurm")) && !bytes.Contains(cgroup, []byte("slurmstepd")) {
		return
	}
	s.present = true
	at := parseCgroup(string(cgroup))
	if at.kind != kindSlurm {
		return
	}
	env := s.proc.Environment(pid, "SLURM_JOB_ID", "SLURM_JOB_ACCOUNT", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
	p.key, p.job = at.id, slurmJob{id: env["SLURM_JOB_ID"], account: env["SLURM_JOB_ACCOUNT"]}
	p.job.gpus = strings.FieldsFunc(env["SLURM_JOB_GPUS"]+","+env["SLURM_STEP_GPUS"], func(r rune) bool { return r == ',' })
	var err error
	if p.job.uid, err = strconv.Atoi(at.uid); err != nil {
		p.job.uid, _ = s.proc.UID(pid)
	}
}

// merge prefers any user to root, as whom Slurm's own step daemon runs in the job.
func (j slurmJob) merge(other slurmJob) slurmJob {
	gpus := slices.Compact(slices.Sorted(slices.Values(slices.Concat(j.gpus, other.gpus))))
	return slurmJob{cmp.Or(j.id, other.id), cmp.Or(j.account, other.account), cmp.Or(j.uid, other.uid), gpus}
}

// slurmOwner trusts the cgroup for the job's number, and the environment only where the cgroup has an opaque id.
func (r *Resolver) slurmOwner(key, user string) Owner {
	job, known := r.jobs.value[key]
	if known {
		user = r.users.name(job.uid)
	}
	id := proc.Text(key)
	if _, err := strconv.Atoi(key); err != nil {
		id = cmp.Or(job.id, id)
	}
	o := newOwner(kindSlurm, cmp.Or(job.account, user), id, user)
	o.guessed = job.id == ""
	return o
}
