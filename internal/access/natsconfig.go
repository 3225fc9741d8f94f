package access

import (
	"encoding/json"
	"strings"

	"github.com/gpuyard/gpuyard/internal/inbox"
)

// home is the account that holds the streams and the services.
const home = "GPUYARD"

// These types are the part of nats-server's configuration that is used here. It reads JSON.
type (
	natsConfig struct {
		Port         int                `json:"port,omitempty"`
		MonitorPort  int                `json:"monitor_port,omitempty"`
		JetStream    *jetStreamConfig   `json:"jetstream,omitempty"`
		TLS          *tlsConfig         `json:"tls,omitempty"`
		AllowNonTLS  bool               `json:"allow_non_tls,omitempty"`
		Cluster      *clusterConfig     `json:"cluster,omitempty"`
		PingInterval string             `json:"ping_interval,omitempty"`
		Accounts     map[string]account `json:"accounts"`
	}
	jetStreamConfig struct {
		StoreDir     string `json:"store_dir"`
		SyncInterval string `json:"sync_interval"`
	}
	tlsConfig struct {
		Cert    string `json:"cert_file"`
		Key     string `json:"key_file"`
		CA      string `json:"ca_file,omitempty"`
		Timeout int    `json:"timeout"`
	}
	clusterConfig struct {
		Name         string     `json:"name"`
		Port         int        `json:"port"`
		Routes       []string   `json:"routes"`
		Login        natsUser   `json:"authorization"`
		TLS          *tlsConfig `json:"tls"`
		PingInterval string     `json:"ping_interval"`
		PingMax      int        `json:"ping_max"`
		NoAdvertise  bool       `json:"no_advertise"`
	}
	account struct {
		JetStream string     `json:"jetstream,omitempty"`
		Users     []natsUser `json:"users"`
		Exports   []export   `json:"exports,omitempty"`
		Imports   []imported `json:"imports,omitempty"`
	}
	natsUser struct {
		Name        string       `json:"user"`
		Password    string       `json:"password"`
		Permissions *permissions `json:"permissions,omitempty"`
	}
	permissions struct {
		Publish   subjectRule `json:"publish"`
		Subscribe subjectRule `json:"subscribe"`
	}
	subjectRule struct {
		Allow []string `json:"allow"`
		Deny  []string `json:"deny,omitempty"`
	}
	export struct {
		Stream    string `json:"stream,omitempty"`
		Service   string `json:"service,omitempty"`
		Responses string `json:"response_type,omitempty"`
	}
	imported struct {
		Stream  *origin `json:"stream,omitempty"`
		Service *origin `json:"service,omitempty"`
	}
	origin struct {
		Account string `json:"account"`
		Subject string `json:"subject"`
	}
)

// Accounts returns every role, with its password and rights, as nats-server's configuration.
func (s *Secrets) Accounts() string { return natsConfig{Accounts: s.accounts()}.String() }

func (c natsConfig) String() string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // ">" is a wildcard
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(c) // plain structs always encode
	return text.String()
}

func (s *Secrets) accounts() map[string]account {
	accounts := map[string]account{}
	shared := account{JetStream: "enabled", Exports: exports()}
	for _, role := range Roles {
		user := natsUser{Name: string(role), Password: s.Get(Name(role)), Permissions: role.permissions()}
		if role.rights().outside {
			accounts[role.account()] = account{Users: []natsUser{user}, Imports: role.imports(), Exports: role.exports()}
		} else {
			shared.Users = append(shared.Users, user)
		}
	}
	accounts[home] = shared
	return accounts
}

// exports offers each outside account the subjects from which it imports its own few.
// Only a pull gets many answers; the server forgets every other request at its first.
func exports() []export {
	all := []export{{Stream: event + ">"}, {Service: "gpuyard.>"}, {Service: "$JS.ACK.>"}, {Service: api + "INFO"},
		{Service: api + "STREAM.>"}, {Service: api + "CONSUMER.MSG.NEXT.>", Responses: "stream"}}
	for _, subject := range surround(api+"CONSUMER.", []string{"CREATE", "DURABLE", "INFO", "DELETE"}, ".>") {
		all = append(all, export{Service: subject})
	}
	return all
}

func (r Role) account() string { return strings.ToUpper(string(r)) }

// exports lets subscribers hear producers directly, since NATS does not export again what an account has imported.
func (r Role) exports() []export {
	if r != Producer {
		return nil
	}
	return []export{{Stream: event + ">"}}
}

func (r Role) imports() (all []imported) {
	for _, subject := range r.rights().publish {
		if !strings.HasPrefix(subject, "$JS.ACK.") {
			all = append(all, imported{Service: &origin{home, subject}})
		}
	}
	for _, subject := range r.rights().listen {
		all = append(all, imported{Stream: &origin{home, subject}}, imported{Stream: &origin{Producer.account(), subject}})
	}
	// Imports may not overlap, as the two forms of an acknowledgement do. Permissions narrow this one.
	return append(all, imported{Service: &origin{home, "$JS.ACK.>"}})
}

func (r Role) permissions() *permissions {
	if r == Admin {
		return nil
	}
	rights := r.rights()
	if rights.outside {
		rights.listen = append(rights.listen, "_INBOX.>")
	} else {
		rights.listen = append(rights.listen, inbox.Prefix(string(r))+".>", status)
		rights.publish = append(rights.publish, inboxes()...)
	}
	return &permissions{Publish: subjectRule{Allow: rights.publish, Deny: r.denied()}, Subscribe: subjectRule{Allow: rights.listen}}
}
