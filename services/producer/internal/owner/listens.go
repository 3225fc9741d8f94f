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
	// A server's listener is the GPU process, or up to this many levels above it.
	maxServerDepth = 3
	maxListens     = 64 // for a workload
	maxAddresses   = 64
)

// network keeps the node's addresses and each workload's listeners.
type network struct {
	addresses []netip.Addr
	listens   map[string][]netip.AddrPort
	due       time.Time
	known     map[string]bool // the listening sockets at the last update
}

// socketSet is what a GPU process and the ancestors that may serve for it listen on.
type socketSet struct {
	namespace string
	holders   []int
	sockets   map[int][]string // by holder
}

// namespace is a network namespace at one update.
type namespace struct {
	listeners map[string]netip.AddrPort
	addresses []netip.Addr
	private   bool             // not the host's
	changed   bool             // it has a new listener
	held      map[int][]string // the listeners of each process that has been looked at
}

func (n *network) update(r *Resolver, now time.Time, urgent bool) {
	if !urgent && now.Before(n.due) {
		return
	}
	n.due, n.addresses = now.Add(r.Refresh), hostAddresses(r.Proc)
	spaces, known := map[string]*namespace{}, map[string]bool{}
	for _, p := range r.processes {
		fresh := p.sockets.holders == nil
		if fresh {
			p.sockets = r.holders(p)
		}
		if spaces[p.sockets.namespace] == nil {
			spaces[p.sockets.namespace] = n.read(r.Proc, p, known)
		}
		if space := spaces[p.sockets.namespace]; fresh || space.changed {
			p.sockets.scan(r.Proc, space)
		}
	}
	n.known, n.listens = known, r.listens(spaces)
}

func hostAddresses(fs proc.FS) []netip.Addr {
	found := fs.Addresses(1)
	if len(found) == 0 {
		own, _ := net.InterfaceAddrs()
		for _, address := range own {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				found = append(found, prefix.Addr())
			}
		}
		slices.SortFunc(found, netip.Addr.Compare)
	}
	return found[:min(len(found), maxAddresses)]
}

func (n *network) read(fs proc.FS, p *Process, known map[string]bool) *namespace {
	space := &namespace{listeners: fs.Listeners(p.stat.PID), held: map[int][]string{}}
	if p.place.contained() || p.place.kind == kindMesos {
		space.addresses = fs.Addresses(p.stat.PID)
		space.private = !slices.Equal(space.addresses[:min(len(space.addresses), maxAddresses)], n.addresses)
	}
	for socket := range space.listeners {
		known[socket], space.changed = true, space.changed || !n.known[socket]
	}
	return space
}

// holders stops at a shell, and where the cgroup or the user changes: what lies above only launched the server.
func (r *Resolver) holders(p *Process) socketSet {
	set := socketSet{holders: []int{p.stat.PID}}
	if set.namespace, _ = os.Readlink(r.Proc.Path(p.stat.PID, "ns/net")); set.namespace == "" {
		set.namespace = p.Workload
	}
	uid, _ := r.Proc.UID(p.stat.PID)
	for ancestor := range r.lineage(p.stat) {
		if ancestor.PID == p.stat.PID {
			continue
		}
		other, _ := r.Proc.UID(ancestor.PID)
		if len(set.holders) > maxServerDepth || other != uid || slices.Contains(shells, ancestor.Command) || r.place(ancestor.PID) != p.place {
			break
		}
		set.holders = append(set.holders, ancestor.PID)
	}
	return set
}

func (s *socketSet) scan(fs proc.FS, space *namespace) {
	s.sockets = map[int][]string{}
	for _, pid := range s.holders {
		if space.held[pid] == nil && len(space.listeners) > 0 {
			space.held[pid] = []string{}
			fs.Links(pid, func(_, target string) {
				if _, listens := space.listeners[target]; listens {
					space.held[pid] = append(space.held[pid], target)
				}
			})
		}
		s.sockets[pid] = space.held[pid]
	}
}

// listens leaves out an ancestor of several workloads, such as a notebook server, whose ports lead to none of them.
func (r *Resolver) listens(spaces map[string]*namespace) map[string][]netip.AddrPort {
	serves, shared := map[int]string{}, map[int]bool{}
	for _, p := range r.processes {
		for _, pid := range p.sockets.holders {
			shared[pid] = shared[pid] || serves[pid] != "" && serves[pid] != p.Workload
			serves[pid] = p.Workload
		}
	}
	found := map[string][]netip.AddrPort{}
	for _, p := range r.processes {
		addresses := r.published(p.place)
		for pid, sockets := range p.sockets.sockets {
			if !shared[pid] || pid == p.stat.PID {
				addresses = append(addresses, spaces[p.sockets.namespace].reachable(sockets)...)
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

// lowestPorts keeps servers' ports before the ephemeral ones of collective libraries.
func lowestPorts(addresses []netip.AddrPort) []netip.AddrPort {
	slices.SortFunc(addresses, func(a, b netip.AddrPort) int { return cmp.Or(cmp.Compare(a.Port(), b.Port()), a.Compare(b)) })
	addresses = slices.Compact(addresses)
	return addresses[:min(len(addresses), maxListens)]
}

func (r *Resolver) published(at place) (addresses []netip.AddrPort) {
	for _, port := range r.containers.value[at.id].Ports {
		if port.Type == "tcp" && port.PublicPort > 0 {
			host, err := netip.ParseAddr(port.IP)
			if err != nil {
				host = netip.IPv4Unspecified()
			}
			addresses = append(addresses, netip.AddrPortFrom(host, uint16(port.PublicPort)))
		}
	}
	return addresses
}

// reachable writes listeners as the node sees them: a container's wildcard is its own addresses, and its loopback is nothing.
func (n *namespace) reachable(sockets []string) (addresses []netip.AddrPort) {
	for _, socket := range sockets {
		switch at, listens := n.listeners[socket]; {
		case !listens || n.private && at.Addr().IsLoopback():
		case n.private && at.Addr().IsUnspecified():
			for _, host := range n.addresses {
				addresses = append(addresses, netip.AddrPortFrom(host, at.Port()))
			}
		default:
			addresses = append(addresses, at)
		}
	}
	return addresses
}
