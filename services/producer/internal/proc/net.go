package proc

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Listeners returns the listening TCP sockets of a process's network namespace, by the target of a link in fd/.
func (fs FS) Listeners(pid int) map[string]netip.AddrPort {
	found := map[string]netip.AddrPort{}
	readListeners(fs.Path(pid, "net/tcp"), found)
	readListeners(fs.Path(pid, "net/tcp6"), found)
	return found
}

// The columns of net/tcp and net/tcp6, and the state of a socket that listens.
const (
	columnLocalAddress = 1
	columnState        = 3
	columnInode        = 9

	stateListening = "0A"
)

// readListeners adds the listeners of one table. It stops at the first connection, because the kernel lists listeners
// first and a server has many connections.
func readListeners(path string, into map[string]netip.AddrPort) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	defer f.Close()

	lines := bufio.NewScanner(f)
	lines.Scan() // the heading
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= columnInode || fields[columnState] != stateListening {
			return
		}
		if address, ok := parseSocket(fields[columnLocalAddress]); ok {
			into["socket:["+fields[columnInode]+"]"] = address
		}
	}
}

// parseSocket reads an address such as 0100007F:1F40, whose 32-bit words are in the machine's byte order.
func parseSocket(text string) (netip.AddrPort, bool) {
	hostText, portText, _ := strings.Cut(text, ":")

	host, _ := hex.DecodeString(hostText)
	for i := 0; i+4 <= len(host); i += 4 {
		binary.NativeEndian.PutUint32(host[i:], binary.BigEndian.Uint32(host[i:]))
	}
	address, ok := netip.AddrFromSlice(host)

	port, err := strconv.ParseUint(portText, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(port)), ok && err == nil
}

// Addresses returns the addresses of a process's network namespace, in order, without loopback and link-local ones.
func (fs FS) Addresses(pid int) []netip.Addr {
	var found []netip.Addr

	// The routing trie has a line for each IPv4 address, and under it one for each route to that address.
	var leaf netip.Addr
	for line := range strings.Lines(string(fs.Read(pid, "net/fib_trie"))) {
		line = strings.TrimSpace(line)
		if text, isLeaf := strings.CutPrefix(line, "|-- "); isLeaf {
			leaf, _ = netip.ParseAddr(text)
		} else if line == "/32 host LOCAL" {
			found = append(found, leaf)
		}
	}

	// Each line of if_inet6 begins with an IPv6 address in 32 hexadecimal digits.
	for line := range strings.Lines(string(fs.Read(pid, "net/if_inet6"))) {
		raw, _ := hex.DecodeString(line[:min(len(line), 32)])
		address, _ := netip.AddrFromSlice(raw)
		found = append(found, address)
	}

	slices.SortFunc(found, netip.Addr.Compare)
	return slices.DeleteFunc(slices.Compact(found), func(a netip.Addr) bool { return !a.IsGlobalUnicast() })
}
