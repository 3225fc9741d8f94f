package owner

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/gpuyard/gpuyard/services/producer/internal/proc"
)

const (
	// maxServerDepth is how many levels above a GPU process the process that listens for it may be.
	maxServerDepth = 3
	// maxListens bounds the listeners of one workload.
	maxListens = 64
	// maxAddresses bounds the node's addresses.
	maxAddresses = 64
)

// network keeps the node's addresses and each workload's listeners. Here a socket is named by the target of its link
// in /proc/PID/fd.
type network struct {
	addresses []netip.Addr
	listens   map[string][]netip.AddrPort // by workload
	due       time.Time
	known     map[string]bool // the listening sockets at the last update
}

// socketSet holds the listening sockets of a GPU process, and of the ancestors that may serve for it.
type socketSet struct {
	namespace string // the key of their network namespace
	pids      []int  // the process, and then those ancestors
	byPID     map[int][]string
}

// namespace is a network namespace at one update.
type namespace struct {
	listeners map[string]netip.AddrPort // by socket
	addresses []netip.Addr
	private   bool             // it is not the host's
	changed   bool             // it has a new listener
	held      map[int][]string // the listening sockets of each process that has been searched
}

// update reads the addresses and listeners again, if that is due or urgent.
func (n *network) update(r *Resolver, now time.Time, urgent bool) {
	if !urgent && now.Before(n.due) {
		return
	}
	n.due = now.Add(r.Refresh)
	n.addresses = hostAddresses(r.Proc)

	namespaces := map[string]*namespace{}
	for _, p := range r.processes {
		firstUpdate := p.sockets.pids == nil
		if firstUpdate {
			p.sockets = r.newSocketSet(p)
		}

		space := namespaces[p.sockets.namespace]
		if space == nil {
			space = n.readNamespace(r.Proc, p)
			namespaces[p.sockets.namespace] = space
		}

		// Searching a process's open files is slow, so it is repeated only when a listener has appeared.
		if firstUpdate || space.changed {
			p.sockets.scan(r.Proc, space)
		}
	}

	n.known = map[string]bool{}
	for _, space := range namespaces {
		for socket := range space.listeners {
			n.known[socket] = true
		}
	}
	n.listens = r.listens(namespaces)
}

// hostAddresses returns the addresses of the host's first process. If /proc does not show them, it returns our own.
func hostAddresses(fs proc.FS) []netip.Addr {
	found := fs.Addresses(1)
	if len(found) == 0 {
		found = ownAddresses()
	}
	return found[:min(len(found), maxAddresses)]
}

func ownAddresses() (found []netip.Addr) {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			found = append(found, prefix.Addr())
		}
	}
	slices.SortFunc(found, netip.Addr.Compare)
	return found
}

// readNamespace reads the network namespace of a process.
func (n *network) readNamespace(fs proc.FS, p *Process) *namespace {
	space := &namespace{listeners: fs.Listeners(p.stat.PID), held: map[int][]string{}}

	// A container that has the host's addresses shares the host's network.
	if p.cgroup.inContainer() || p.cgroup.kind == kindMesos {
		space.addresses = fs.Addresses(p.stat.PID)
		space.private = !slices.Equal(space.addresses[:min(len(space.addresses), maxAddresses)], n.addresses)
	}

	for socket := range space.listeners {
		if !n.known[socket] {
			space.changed = true
		}
	}
	return space
}

// newSocketSet finds the ancestors that may serve for a process. It stops at a shell, and where the cgroup or the user
// changes, because what lies above only launched the server.
func (r *Resolver) newSocketSet(p *Process) socketSet {
	// If the namespace cannot be read, the processes of one workload are taken to share one.
	link, _ := os.Readlink(r.Proc.Path(p.stat.PID, "ns/net"))
	set := socketSet{namespace: cmp.Or(link, p.Workload), pids: []int{p.stat.PID}}

	uid, _ := r.Proc.UID(p.stat.PID)
	for ancestor := range r.lineage(p.stat) {
		if ancestor.PID == p.stat.PID {
			continue
		}
		if len(set.pids) > maxServerDepth || slices.Contains(shells, ancestor.Command) {
			break
		}

		ancestorUID, _ := r.Proc.UID(ancestor.PID)
		if ancestorUID != uid || r.cgroupOf(ancestor.PID) != p.cgroup {
			break
		}
		set.pids = append(set.pids, ancestor.PID)
	}
	return set
}

// scan finds which of the namespace's listeners each process of the set holds.
func (s *socketSet) scan(fs proc.FS, space *namespace) {
	s.byPID = map[int][]string{}
	for _, pid := range s.pids {
		s.byPID[pid] = space.heldBy(fs, pid)
	}
}

// heldBy returns the listening sockets that a process has open. It searches each process once.
func (n *namespace) heldBy(fs proc.FS, pid int) []string {
	sockets, searched := n.held[pid]
	if searched || len(n.listeners) == 0 {
		return sockets
	}

	fs.Links(pid, func(_, target string) {
		if _, listens := n.listeners[target]; listens {
			sockets = append(sockets, target)
		}
	})
	n.held[pid] = sockets
	return sockets
}

// listens returns where each workload listens. It leaves out an ancestor of several workloads, such as a notebook
// server, whose ports lead to none of them.
func (r *Resolver) listens(namespaces map[string]*namespace) map[string][]netip.AddrPort {
	shared := r.sharedPIDs()

	found := map[string][]netip.AddrPort{}
	for _, p := range r.processes {
		addresses := r.publishedPorts(p.cgroup)
		for pid, sockets := range p.sockets.byPID {
			if !shared[pid] || pid == p.stat.PID {
				addresses = append(addresses, namespaces[p.sockets.namespace].reachable(sockets)...)
			}
		}
		if len(addresses) > 0 {
			found[p.Workload] = append(found[p.Workload], addresses...)
		}
	}

	for workload, addresses := range found {
		found[workload] = lowestPorts(addresses)
	}
	return found
}

// sharedPIDs returns the processes that are in the socket sets of more than one workload.
func (r *Resolver) sharedPIDs() map[int]bool {
	workloads := map[int]string{}
	shared := map[int]bool{}
	for _, p := range r.processes {
		for _, pid := range p.sockets.pids {
			if other := workloads[pid]; other != "" && other != p.Workload {
				shared[pid] = true
			}
			workloads[pid] = p.Workload
		}
	}
	return shared
}

// lowestPorts returns up to maxListens distinct addresses. It prefers low ports, because those are servers', while
// collective libraries open many ephemeral ones.
func lowestPorts(addresses []netip.AddrPort) []netip.AddrPort {
	slices.SortFunc(addresses, func(a, b netip.AddrPort) int {
		return cmp.Or(cmp.Compare(a.Port(), b.Port()), a.Compare(b))
	})
	addresses = slices.Compact(addresses)
	return addresses[:min(len(addresses), maxListens)]
}

// publishedPorts returns the host's TCP ports that the engine forwards to a container.
func (r *Resolver) publishedPorts(group cgroup) (addresses []netip.AddrPort) {
	for _, port := range r.containers.value[group.id].Ports {
		if port.Type != "tcp" || port.PublicPort <= 0 {
			continue
		}

		host, err := netip.ParseAddr(port.IP)
		if err != nil {
			host = netip.IPv4Unspecified()
		}
		addresses = append(addresses, netip.AddrPortFrom(host, uint16(port.PublicPort)))
	}
	return addresses
}

// reachable returns the addresses at which the node can reach the sockets.
func (n *namespace) reachable(sockets []string) (addresses []netip.AddrPort) {
	for _, socket := range sockets {
		address, listens := n.listeners[socket]
		if !listens {
			continue
		}

		switch {
		case n.private && address.Addr().IsLoopback():
			// A container's loopback cannot be reached from outside it.
		case n.private && address.Addr().IsUnspecified():
			// A container's wildcard stands for its own addresses.
			for _, host := range n.addresses {
				addresses = append(addresses, netip.AddrPortFrom(host, address.Port()))
			}
		default:
			addresses = append(addresses, address)
		}
	}
	return addresses
}
