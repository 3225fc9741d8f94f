package owner

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/gpuyard/gpuyard/services/producer/internal/docker"
	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

// The labels that users put on containers and pods.
const (
	labelUser   = "gpuyard.user"
	labelGrant  = "gpuyard.grant"
	labelJob    = "gpuyard.job"
	labelIgnore = "gpuyard.ignore"
)

// containerOwner names a container the same for each of its processes, and for its allocation.
func (r *Resolver) containerOwner(at place, pid int) Owner {
	c, listed := r.containers.value[at.id]
	name := c.Name()
	if name == "" && at.kind == kindPodman {
		name = r.conmonName(pid)
	}
	user := cmp.Or(r.claimedUser(c), r.userOf(c.PID, at), r.userOf(pid, at))
	o := newOwner(at.kind, user, proc.Text(cmp.Or(name, "container"))+"@"+at.id[:min(len(at.id), markLength)], user)
	o.Labels, o.guessed = r.picked(c.Labels), !listed && (name == "" || !r.containers.status(SourceDocker).Off)
	grant := proc.Text(cmp.Or(c.Labels[labelGrant], c.Grant))
	if grant == "" {
		return o
	}
	l := r.launcherByGrant(grant)
	l.grant, l.job = grant, cmp.Or(l.job, proc.Text(c.Labels[labelJob]), proc.Text(c.Job))
	return l.adopt(o)
}

// claimedUser is the user in a label, or else the one whose home the container mounts or was composed in.
func (r *Resolver) claimedUser(c docker.Container) string {
	if user := labelledUser(c.Labels); user != "" {
		return user
	}
	var paths []string
	for _, mount := range c.Mounts {
		paths = append(paths, mount.Source)
	}
	slices.Sort(paths) // the engine lists mounts in no fixed order
	for _, path := range append(paths, c.Labels["com.docker.compose.project.working_dir"]) {
		if user := r.users.home(path); user != "" {
			return user
		}
	}
	return ""
}

func labelledUser(labels map[string]string) string {
	return cmp.Or(labels[labelUser], labels["user"], labels["owner"], labels["hub.jupyter.org/username"])
}

func (r *Resolver) picked(labels map[string]string) (kept map[string]string) {
	for _, name := range r.Labels {
		if value, found := labels[name]; found {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[name] = proc.Text(value)
		}
	}
	return kept
}

// conmonName names a Podman container without a socket, from the -n of the monitor that started it.
func (r *Resolver) conmonName(pid int) string {
	s, _ := r.Proc.Stat(pid)
	for ancestor := range r.lineage(s) {
		if ancestor.Command == "conmon" {
			args := bytes.Split(r.Proc.Read(ancestor.PID, "cmdline"), []byte{0})
			if i := slices.IndexFunc(args, func(a []byte) bool { return string(a) == "-n" || string(a) == "--name" }); i >= 0 && i+1 < len(args) {
				return string(args[i+1])
			}
		}
	}
	return ""
}

// podName is a container's names in Kubernetes.
type podName struct{ namespace, pod, container string }

func (n podName) complete() bool { return n.namespace != "" && n.pod != "" && n.container != "" }

// podOwner takes the names from the first source that has them all.
func (r *Resolver) podOwner(p *Process) Owner {
	for _, source := range []func(*Process) podName{r.nameFromAPI, r.nameFromDocker, r.nameFromLogs, r.nameFromKubelet} {
		if name := source(p); name.complete() {
			return r.namedPod(name)
		}
	}
	o := newOwner(kindPod, "", p.place.pod, "")
	o.guessed = true
	return o
}

// namedPod has no user unless a label gives one: the UID in a pod is nobody on the host.
func (r *Resolver) namedPod(n podName) Owner {
	n = podName{proc.Text(n.namespace), proc.Text(n.pod), proc.Text(n.container)}
	o := newOwner(kindPod, n.namespace, n.pod+"/"+n.container, "")
	o.Namespace, o.Pod, o.Container, o.guessed = n.namespace, n.pod, n.container, r.API != nil
	for _, pod := range r.pods.value {
		if pod.Namespace == n.namespace && pod.Name == n.pod {
			o.User, o.Controller, o.Labels, o.guessed = proc.Text(labelledUser(pod.Labels)), proc.Text(pod.Controller), r.picked(pod.Labels), false
		}
	}
	return o
}

func (r *Resolver) nameFromAPI(p *Process) podName {
	pod := r.pods.value[p.place.pod]
	return podName{pod.Namespace, pod.Name, pod.Containers[p.place.id]}
}

func (r *Resolver) nameFromDocker(p *Process) podName {
	labels := r.containers.value[p.place.id].Labels
	return podName{labels["io.kubernetes.pod.namespace"], labels["io.kubernetes.pod.name"], labels["io.kubernetes.container.name"]}
}

// nameFromLogs reads the name of the kubelet's link to a container's log: POD_NAMESPACE_CONTAINER-ID.log.
func (r *Resolver) nameFromLogs(p *Process) podName {
	for _, dir := range []string{r.Proc.Path(1, "root/var/log/containers"), "/var/log/containers"} {
		for _, file := range proc.Names(dir) {
			rest, found := strings.CutSuffix(file, "-"+p.place.id+".log")
			if parts := strings.Split(rest, "_"); found && len(parts) == 3 {
				return podName{parts[1], parts[0], parts[2]}
			}
		}
	}
	return podName{}
}

// nameFromKubelet takes the container that was given the process's card. The kubelet gives no UIDs, so the pod's
// host name decides among several; it also stops a pod that uses a card unasked from being named after its holder.
func (r *Resolver) nameFromKubelet(p *Process) podName {
	host := string(bytes.TrimSpace(proc.ReadFile(r.Proc.Path(p.stat.PID, "root/etc/hostname"))))
	var holders []podName
	for _, a := range r.assignments.value {
		if slices.ContainsFunc(a.Devices, func(name string) bool { return refersTo(name, p.card) }) {
			holders = append(holders, podName{a.Namespace, a.Pod, a.Container})
		}
	}
	const longestHost = 63
	if host != "" && host != r.Node {
		holders = slices.DeleteFunc(holders, func(n podName) bool { return n.pod[:min(len(n.pod), longestHost)] != host })
	}
	if len(holders) != 1 {
		return podName{}
	}
	return holders[0]
}
