package dcgm

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuyard/gpuyard/internal/render"
)

// maxTextBytes bounds a name, as the producer does.
const maxTextBytes = 253

// labels are those of one series.
type labels map[string]string

// text returns the first of the named labels that has a value, made safe to keep and to publish.
//
// Where a target has a label of the same name, Prometheus puts exported_ before the exporter's, and federation does
// so again. So the most prefixed label is the exporter's own.
func (l labels) text(names ...string) string {
	for _, name := range names {
		if value := cmp.Or(l["exported_exported_"+name], l["exported_"+name], l[name]); value != "" {
			return safeText(value)
		}
	}
	return ""
}

func safeText(value string) string {
	return render.Safe(value[:min(len(value), maxTextBytes)])
}

// containerID is the host name that Docker gives a container.
var containerID = regexp.MustCompile(`^[0-9a-f]{12}$`)

// node returns the machine's name, or "" if the labels have none. If chosen is not empty, only that label counts.
func (l labels) node(chosen string) string {
	name := safeText(l[chosen])
	if chosen == "" {
		name = l.host()
	}

	if withoutPort, _, err := net.SplitHostPort(name); err == nil {
		name = withoutPort
	}
	return strings.ReplaceAll(name, "/", "_") // the first slash of a gpu_id ends its node
}

// host prefers the exporter's own label. But an exporter that is not told its node gives the name of its pod or its
// container, and then the labels that Prometheus has added say more.
func (l labels) host() string {
	for _, given := range []string{l.text("Hostname"), l.text("hostname")} {
		if given != "" && !l.isExporter(given) && !containerID.MatchString(given) {
			return given
		}
	}
	return l.text("node", "kubernetes_node", "node_name", "nodename", "instance", "Hostname", "hostname")
}

// isExporter reports whether a pod is the exporter's own. A DaemonSet's pod has its name, a dash and five characters.
// Its Service is usually named as the DaemonSet is, and a ServiceMonitor names its job after that.
func (l labels) isExporter(pod string) bool {
	suffix, ofService := strings.CutPrefix(pod, l["service"]+"-")
	if ofService && len(suffix) == 5 && l["job"] == l["service"] {
		return true
	}
	return strings.Contains(pod, "dcgm") && strings.Contains(pod+l.text("container"), "exporter")
}

// identity is what a card's labels say of it.
type identity struct {
	identifier string // empty if the labels name no card
	index      *int64
	model      string
	pciAddress string
	driver     string
}

// identity names a card as the producer does, so that an import and a live sample of one card have the same gpu_id.
func (l labels) identity() identity {
	id := identity{
		model:  l.text("modelName"),
		driver: l.text("DCGM_FI_SYSTEM_DRIVER_VERSION", "DCGM_FI_DRIVER_VERSION"),
	}

	// The exporter gives the domain eight digits, and sysfs four.
	id.pciAddress = strings.ToLower(l.text("pci_bus_id"))
	if len(id.pciAddress) == len("00000000:00:00.0") {
		id.pciAddress = strings.TrimPrefix(id.pciAddress, "0000")
	}

	var byIndex string
	if index, err := strconv.ParseUint(l.text("gpu"), 10, 16); err == nil {
		id.index = new(int64(index))
		byIndex = "index-" + strconv.FormatUint(index, 10)
	}

	id.identifier = cmp.Or(l.text("UUID", "uuid"), id.pciAddress, byIndex)
	return id
}

// instance is a MIG slice within its card. The zero instance is the card itself.
type instance struct {
	id      string
	profile string // such as 3g.40gb
}

func (l labels) instance() instance {
	id := l.text("GPU_I_ID")
	if id == "" {
		return instance{}
	}
	return instance{id: id, profile: l.text("GPU_I_PROFILE")}
}

// isPart reports whether the series measures less than a card or a slice: one link, or one compute instance.
func (l labels) isPart() bool { return l.text("nvlink", "nvswitch", "GPU_CI_ID") != "" }

// owner is a workload that a scheduler gave a device to. The zero owner is none.
type owner struct {
	workload  string
	scheduler string
	user      string
}

// podLabels lists the names of a pod's labels: today's, and those of the exporter's --use-old-namespace.
var podLabels = []struct{ namespace, pod, container string }{
	{namespace: "namespace", pod: "pod", container: "container"},
	{namespace: "pod_namespace", pod: "pod_name", container: "container_name"},
}

// owner names a job or a pod as the producer does. The exporter does not know a job's account.
// Where Slurm runs in pods, a series has both, and the job is the owner.
func (l labels) owner() owner {
	if job := l.text("hpc_job"); job != "" {
		return owner{workload: "slurm:unknown/" + job, scheduler: "slurm"}
	}

	for _, names := range podLabels {
		// A card that nobody holds has only its target's labels, which name the exporter's own pod.
		pod := l.text(names.pod)
		if pod == "" || l.isExporter(pod) {
			continue
		}

		namespace := strings.ReplaceAll(cmp.Or(l.text(names.namespace), "unknown"), "/", "_")
		workload := "k8s:" + namespace + "/" + pod
		if container := l.text(names.container); container != "" {
			workload += "/" + container
		}
		return owner{workload: workload, scheduler: "kubernetes", user: l.text("gpuyard_user", "hub_jupyter_org_username")}
	}
	return owner{}
}

// scraper returns a text that differs between the servers, jobs and targets that scrape one card.
func (l labels) scraper() string {
	var parts []string
	for name, value := range l {
		if name == "job" || name == "instance" || name == "prometheus" || strings.HasSuffix(strings.Trim(name, "_"), "replica") {
			parts = append(parts, name+"="+value)
		}
	}

	slices.Sort(parts)
	return strings.Join(parts, ",")
}
