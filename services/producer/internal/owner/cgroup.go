package owner

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// kind is the first part of a workload's name. Where cgroups of several kinds nest, the one that is later here wins.
type kind int

const (
	kindProcess kind = iota
	kindSystemd
	kindMesos
	kindDocker
	kindPodman
	kindSlurm
	kindPod
	kindRun
)

func (k kind) String() string {
	return [...]string{"process", "systemd", "mesos", "docker", "podman", "slurm", "k8s", "run"}[k]
}

// place is where a cgroup puts a process.
type place struct {
	kind kind
	id   string // of the container, job or unit
	pod  string // its UID
	uid  string // of the user whose login or job this is
}

const uuid = `[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}`

// Paths are matched anywhere, because a reader in a cgroup namespace sees them from its own place: /../../ID.
var (
	podPath    = regexp.MustCompile(`[/-]pod(` + uuid + `|[0-9a-f]{32})(?:\.slice)?(?:[/:][^/]*?([0-9a-f]{64})|/|$)`)
	slurmPath  = regexp.MustCompile(`/slurm[^/]*/uid_(\d+)/job_(\d+)|slurmstepd[^/]*\.scope/(?:job_)?([^/]+)/step_`)
	podmanPath = regexp.MustCompile(`/libpod-([0-9a-f]{64})`)
	dockerPath = regexp.MustCompile(`.*(?:/docker[/-]|/\.\./|:docker:)([0-9a-f]{64})`)
	mesosPath  = regexp.MustCompile(`/mesos/(` + uuid + `(?:/mesos/[^/]+)*)`)
	unitPath   = regexp.MustCompile(`.*/([^/]+\.service)(?:/|$)`)
	loginPath  = regexp.MustCompile(`/user[-@](\d+)\.(?:slice|service)`)
	// hostUnits start people's programs, and do not own them.
	hostUnits = regexp.MustCompile(`^(user|ssh|sshd|cron|crond|atd|getty|serial-getty|slurmd|docker|containerd|gnome-terminal-server)[@.]`)
)

// parseCgroup reads /proc/PID/cgroup. Version 1 has a line for each controller, and they need not agree.
func parseCgroup(text string) (best place) {
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		p := parsePath(fields[len(fields)-1])
		if login := loginPath.FindStringSubmatch(line); login != nil && p.uid == "" {
			p.uid = login[1]
		}
		if slices.Compare(p.rank(), best.rank()) > 0 {
			best = p
		}
	}
	return best
}

func (p place) rank() []int { return []int{int(p.kind), len(p.id), len(p.uid)} }

func parsePath(path string) place {
	if m := podPath.FindStringSubmatch(path); m != nil {
		return place{kind: kindPod, pod: strings.ReplaceAll(m[1], "_", "-"), id: m[2]}
	}
	if m := slurmPath.FindStringSubmatch(path); m != nil {
		return place{kind: kindSlurm, uid: m[1], id: m[2] + m[3]}
	}
	if m := podmanPath.FindStringSubmatch(path); m != nil {
		return place{kind: kindPodman, id: m[1]}
	}
	if m := dockerPath.FindStringSubmatch(path); m != nil {
		return place{kind: kindDocker, id: m[1]}
	}
	if m := mesosPath.FindStringSubmatch(path); m != nil {
		return place{kind: kindMesos, id: strings.ReplaceAll(m[1], "/mesos/", ".")}
	}
	if m := unitPath.FindStringSubmatch(path); m != nil && !hostUnits.MatchString(m[1]) {
		return place{kind: kindSystemd, id: unescape(m[1])}
	}
	return place{}
}

// unescape undoes systemd's \x2d for a dash.
func unescape(unit string) string {
	if plain, err := strconv.Unquote(`"` + unit + `"`); err == nil {
		return plain
	}
	return unit
}

func (p place) contained() bool {
	return p.kind == kindDocker || p.kind == kindPodman || p.kind == kindPod
}
