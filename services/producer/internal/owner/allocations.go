package owner

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/services/producer/internal/card"
)

// Allocation says that an owner was given a card.
type Allocation struct {
	Owner
	Source string
}

// claim is an allocation with the devices as its source names them.
type claim struct {
	devices []string
	Allocation
}

// allocations calls a card free only if some source answers and none is in doubt.
func (r *Resolver) allocations(cards []card.Card) map[string][]Allocation {
	found := map[string][]Allocation{}
	claims, complete := r.claims()
	for _, c := range cards {
		id := c.Identifier()
		if complete {
			found[id] = []Allocation{}
		}
		for _, claim := range claims {
			if slices.ContainsFunc(claim.devices, func(name string) bool { return refersTo(name, c.Identity) }) {
				found[id] = append(found[id], claim.Allocation)
			}
		}
	}
	return found
}

func (r *Resolver) claims() (claims []claim, complete bool) {
	sources, doubt := r.Sources(), false
	for i, list := range []func() []claim{r.dockerClaims, r.podClaims, r.slurmClaims} {
		if doubt = doubt || sources[i].Err != nil; sources[i].works() {
			claims, complete = append(claims, list()...), true
		}
	}
	for _, job := range r.jobs.value {
		doubt = doubt || job.id == ""
	}
	return claims, complete && !doubt
}

// dockerClaims leaves out a container under a grant, which is its allocation, and the kubelet's containers.
func (r *Resolver) dockerClaims() (claims []claim) {
	for _, id := range slices.Sorted(maps.Keys(r.containers.value)) {
		c := r.containers.value[id]
		if _, ignored := c.Labels[labelIgnore]; ignored || len(c.GPUs) == 0 || c.Labels[labelGrant]+c.Grant+c.Labels["io.kubernetes.pod.name"] != "" {
			continue
		}
		at := r.place(c.PID)
		if at.id != id {
			at = place{kind: kindDocker, id: id}
		}
		claims = append(claims, claim{c.GPUs, Allocation{r.containerOwner(at, c.PID), SourceDocker}})
	}
	return claims
}

func (r *Resolver) podClaims() (claims []claim) {
	for _, a := range r.assignments.value {
		claims = append(claims, claim{a.Devices, Allocation{r.namedPod(podName{a.Namespace, a.Pod, a.Container}), SourceKubelet}})
	}
	return claims
}

func (r *Resolver) slurmClaims() (claims []claim) {
	for _, key := range slices.Sorted(maps.Keys(r.jobs.value)) {
		var devices []string
		for _, gpu := range r.jobs.value[key].gpus {
			devices = append(devices, gpu, "amd.com/gpu="+gpu) // Slurm does not say whose GPUs it numbers
		}
		claims = append(claims, claim{devices, Allocation{r.slurmOwner(key, ""), SourceSlurm}})
	}
	return claims
}

// refersTo reports whether a runtime's name for a device means this card or slice.
func refersTo(name string, id card.Identity) bool {
	vendor := card.NVIDIA // whose indexes Docker counts
	if kind, device, isCDI := strings.Cut(name, "="); isCDI {
		name = device
		for _, other := range []string{card.AMD, card.Intel} {
			if strings.Contains(kind, other) {
				vendor = other
			}
		}
	}
	name, _, _ = strings.Cut(strings.TrimSpace(name), "::") // a time-sliced replica
	switch {
	case name == "":
		return false
	case strings.EqualFold(name, id.UUID):
		return true
	case id.Instance != nil:
		return refersToSlice(name, id)
	case name == "all" || name == strconv.Itoa(id.Index):
		return id.Vendor == vendor
	case strings.HasPrefix(name, "/"):
		return slices.Contains(id.Files, path.Base(name)) || path.Clean(name) == "/dev/dri" && id.Vendor != card.NVIDIA
	}
	return strings.EqualFold(name, id.PCI) || slices.Contains(id.Files, deviceFile(name))
}

func refersToSlice(name string, id card.Identity) bool {
	return name == fmt.Sprintf("%d:%d", id.Index, id.Instance.Index) || name == fmt.Sprintf("nvidia%d/gi%d", id.Index, id.Instance.GPU)
}

// deviceFile reads the ids of GKE (nvidia0, nvidia0/vgpu1), Intel's plugin (card0-1) and NVIDIA's DRA driver (gpu-0).
func deviceFile(name string) string {
	if minor, found := strings.CutPrefix(name, "gpu-"); found {
		return "nvidia" + minor
	}
	name, _, _ = strings.Cut(name, "/vgpu")
	name, _, _ = strings.Cut(name, "-")
	return name
}
