package access

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// SecretsFile is the name of the file that holds a deployment's secrets.
const SecretsFile = "secrets.json"

// Name names a secret: a role's password, or one of those below.
type Name string

// The secrets that are no role's password.
const (
	RouterToken     Name = "router-token"
	ConsoleToken    Name = "console-token"
	GrafanaPassword Name = "grafana"
	DatabaseReader  Name = "database-reader"
	DatabaseOwner   Name = "database-owner"
	databaseAdmin   Name = "database-superuser"
	clusterPassword Name = "cluster"
)

// Use says what a secret is for.
func (n Name) Use() string {
	switch n {
	case RouterToken:
		return "the router's API key"
	case ConsoleToken:
		return "signing in to the console"
	case GrafanaPassword:
		return "Grafana's user admin"
	case DatabaseReader:
		return "PostgreSQL's user gpuyard_reader"
	case DatabaseOwner:
		return "PostgreSQL's user gpuyard"
	case databaseAdmin:
		return "PostgreSQL's user postgres"
	case clusterPassword:
		return "NATS servers among themselves"
	}
	return "NATS's user " + string(n)
}

// Secrets are one deployment's passwords and its certificate authority.
type Secrets struct {
	Passwords map[Name]string `json:"passwords"`
	Authority KeyPair         `json:"authority"`
}

// Ensure reads the secrets in dir, and first makes whichever are missing. It never changes one.
func Ensure(dir string) (*Secrets, error) {
	s, err := Read(dir)
	if errors.Is(err, fs.ErrNotExist) {
		s = &Secrets{}
	} else if err != nil {
		return nil, err
	}

	if s.Authority == (KeyPair{}) {
		s.Authority, err = newAuthority()
		if err != nil {
			return nil, err
		}
	}
	s.fillPasswords()

	return s, s.save(dir)
}

// Read reads the secrets in dir.
func Read(dir string) (*Secrets, error) {
	path := filepath.Join(dir, SecretsFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}

	var s Secrets
	if json.Unmarshal(text, &s) != nil { // its error could quote a secret
		return nil, fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return &s, nil
}

// Rotate replaces one secret in dir. The old one works until the servers have read the new.
func Rotate(dir string, name Name) error {
	s, err := Read(dir)
	if err != nil {
		return err
	}

	if s.Get(name) == "" {
		return fmt.Errorf("no secret is called %q", name)
	}
	if strings.HasPrefix(string(name), "database-") || name == GrafanaPassword {
		return fmt.Errorf("%s is set once, at the first start: change it in that server, then in %s", name, SecretsFile)
	}

	s.Passwords[name] = rand.Text()
	return s.save(dir)
}

// Get returns a secret, or "" if none has that name.
func (s *Secrets) Get(name Name) string { return s.Passwords[name] }

// URL returns the address of one or more NATS servers (host:port), with a role's credentials.
func (s *Secrets) URL(role Role, scheme string, servers ...string) string {
	return serverURLs(scheme, string(role), s.Get(Name(role)), servers)
}

// serverURLs returns a URL with the credentials for each server, with commas between them.
func serverURLs(scheme, user, password string, servers []string) string {
	urls := make([]string, len(servers))
	for i, server := range servers {
		u := url.URL{Scheme: scheme, User: url.UserPassword(user, password), Host: server}
		urls[i] = u.String()
	}
	return strings.Join(urls, ",")
}

// fillPasswords makes each password that is missing.
func (s *Secrets) fillPasswords() {
	names := []Name{
		RouterToken, ConsoleToken, GrafanaPassword, DatabaseReader, DatabaseOwner, databaseAdmin, clusterPassword,
	}
	for _, role := range Roles {
		names = append(names, Name(role))
	}

	if s.Passwords == nil {
		s.Passwords = map[Name]string{}
	}
	for _, name := range names {
		if s.Passwords[name] == "" {
			s.Passwords[name] = rand.Text()
		}
	}
}

func (s *Secrets) save(dir string) error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}

	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, SecretsFile), string(text)+"\n", 0o600)
}

// writeFile replaces a file in one step, with exactly this mode whatever the umask.
func writeFile(path, text string, mode fs.FileMode) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())

	_, err = f.WriteString(text)
	if err := errors.Join(err, f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
