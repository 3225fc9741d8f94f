package access

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// InvitationPrefix begins every invitation.
const InvitationPrefix = "gpuyard-invitation-1."

// Invitation is what a GPU machine needs to join: where NATS is, how to recognise it, and two passwords.
type Invitation struct {
	Servers   []string `json:"servers"`
	Authority []byte   `json:"authority"` // its certificate, in DER
	Producer  string   `json:"producer"`  // that role's password
	User      string   `json:"user"`      // that role's password
}

// Invite makes an invitation to servers, each a host or host:port as the other machine reaches it.
func (s *Secrets) Invite(servers ...string) (Invitation, error) {
	authority, _ := pem.Decode([]byte(s.Authority.Certificate))
	if authority == nil {
		return Invitation{}, fmt.Errorf("%s has no authority: start the deployment first", SecretsFile)
	}

	in := Invitation{Authority: authority.Bytes, Producer: s.Get(Name(Producer)), User: s.Get(Name(User))}
	for _, server := range servers {
		if _, _, err := net.SplitHostPort(server); err != nil {
			server = net.JoinHostPort(strings.Trim(server, "[]"), "4222")
		}
		in.Servers = append(in.Servers, server)
	}

	return in, in.checkServers()
}

var hostName = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,253}$`)

// checkServers requires host:port for each server. That also keeps line breaks, and so other settings, out of the
// files that Install writes.
func (in Invitation) checkServers() error {
	if len(in.Servers) == 0 {
		return errors.New("an invitation needs the address of a NATS server")
	}

	for _, server := range in.Servers {
		host, port, _ := net.SplitHostPort(server)
		_, err := strconv.ParseUint(port, 10, 16)
		if err != nil || !hostName.MatchString(host) {
			return errors.New("a server's address must be HOST or HOST:PORT, such as head.example.org:4222")
		}
	}
	return nil
}

// Encode returns the invitation as one word. It holds passwords.
func (in Invitation) Encode() string {
	text, _ := json.Marshal(in) // a plain struct always encodes
	return InvitationPrefix + base64.RawURLEncoding.EncodeToString(text)
}

// ParseInvitation reads an invitation, also one that a terminal or a mail program has wrapped or quoted.
func ParseInvitation(text string) (Invitation, error) {
	unwrapped := strings.Join(strings.Fields(text), "")
	_, body, found := strings.Cut(unwrapped, InvitationPrefix)
	if !found {
		return Invitation{}, errors.New("this is no invitation: make one with `gpuyard invite` on the server")
	}

	var in Invitation
	decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(body, `"'`))
	if err != nil || json.Unmarshal(decoded, &in) != nil || in.Producer == "" || in.User == "" {
		return Invitation{}, errors.New("the invitation is cut short or damaged: copy all of it again")
	}

	return in, in.checkServers()
}

// URL is where one of the invitation's roles, Producer or User, connects.
func (in Invitation) URL(role Role) string {
	password := in.User
	if role == Producer {
		password = in.Producer
	}
	return serverURLs("tls", string(role), password, in.Servers)
}

// WriteAuthority writes the certificate by which the servers are recognised, and returns its path.
func (in Invitation) WriteAuthority(dir string) (string, error) {
	path := filepath.Join(dir, authorityFile)
	return path, writeFile(path, encodePEM("CERTIFICATE", in.Authority), 0o644)
}

// Install writes producer.env, for its owner alone, and client.env, for every user of the machine.
func (in Invitation) Install(dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	authority, err := in.WriteAuthority(dir)
	if err != nil {
		return err
	}

	environment := func(role Role) string {
		return fmt.Sprintf("GPUYARD_NATS_URL=%s\nGPUYARD_NATS_CA=%s\nGPUYARD_NATS_TLS_NAME=%s\n",
			in.URL(role), authority, ServerName)
	}
	return errors.Join(
		os.Chmod(dir, 0o755),
		writeFile(filepath.Join(dir, "producer.env"), environment(Producer), 0o600),
		writeFile(filepath.Join(dir, clientFile), environment(User), 0o644),
	)
}
