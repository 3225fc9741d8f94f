package hardware

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/fleet"
)

// Machine is where the router runs. A loopback address means a worker only on this machine's node.
type Machine struct {
	Name      string
	Addresses []string
}

// ThisMachine asks the operating system. What it cannot learn stays empty.
func ThisMachine() (m Machine) {
	m.Name, _ = os.Hostname()
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			m.Addresses = append(m.Addresses, prefix.Addr().String())
		}
	}
	return m
}

// listener is a GPU workload that listens on a port.
type listener struct {
	node     *fleet.Node
	workload string
	host     string
	alone    bool // its node is the only one
}

// listeners lists the workloads of fresh nodes, by port.
func (w *Watch) listeners(now time.Time) map[string][]listener {
	byPort, nodes := map[string][]listener{}, w.fleet.Nodes()
	for _, node := range nodes {
		if !node.Fresh(now) {
			continue
		}
		for _, workload := range node.Measurement.Workloads {
			for _, address := range workload.Listens {
				if host, port, err := net.SplitHostPort(address); err == nil {
					byPort[port] = append(byPort[port], listener{node, workload.Workload, host, len(nodes) == 1})
				}
			}
		}
	}
	return byPort
}

// find returns the GPUs of the workload at a target's address. If several nodes claim the address, it does not guess.
func (m Machine) find(t Target, listeners []listener) (gpus []string) {
	var node *fleet.Node
	for _, l := range listeners {
		if !slices.ContainsFunc(t.Hosts, func(host string) bool { return m.reaches(host, l) }) {
			continue
		}
		if node != nil && node != l.node {
			return nil
		}
		node, gpus = l.node, append(gpus, l.gpus()...)
	}
	slices.Sort(gpus)
	return slices.Compact(gpus)
}

// reaches reports whether a connection from this machine to host would arrive at the listener.
func (m Machine) reaches(host string, l listener) bool {
	target, bound := address(host), address(l.host)
	anywhere := l.host == "" || l.host == "*" || bound.IsUnspecified()
	switch {
	case target.IsLoopback() || target.IsUnspecified():
		return (anywhere || bound == target) && m.is(l)
	case anywhere:
		return strings.EqualFold(host, l.node.Name) || slices.Contains(l.node.Measurement.Addresses, target.String())
	}
	return target.IsValid() && bound == target
}

// is reports whether the listener's node is this machine. One shared address does not show that: every Docker host has 172.17.0.1.
func (m Machine) is(l listener) bool {
	own := slices.DeleteFunc(slices.Clone(l.node.Measurement.Addresses), func(a string) bool { return address(a).IsLoopback() })
	foreign := slices.ContainsFunc(own, func(a string) bool { return !slices.Contains(m.Addresses, a) })
	return strings.EqualFold(l.node.Name, m.Name) || (!foreign && (len(own) > 0 || l.alone))
}

func address(host string) netip.Addr {
	parsed, _ := netip.ParseAddr(host) // a name gives the invalid address
	return parsed.Unmap()
}

// gpus lists the GPUs on which the workload has a process.
func (l listener) gpus() (ids []string) {
	for _, p := range l.node.Measurement.Processes {
		if p.Workload != nil && *p.Workload == l.workload {
			ids = append(ids, p.GPUID)
		}
	}
	return ids
}
