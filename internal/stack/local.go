package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/internal/filelock"
	"github.com/gpuyard/gpuyard/internal/retry"
)

// privateMark ends the URL of a private database, so that a later start can tell it from one that the user chose.
// It is the only parameter, since a shell that loads the unquoted env file would stop at an ampersand.
const privateMark = "?application_name=gpuyard-up"

// IsPrivate reports whether a database URL is one that Local gave out.
func IsPrivate(databaseURL string) bool { return strings.HasSuffix(databaseURL, privateMark) }

// LocalConfig sets up the servers of one data folder.
type LocalConfig struct {
	Dir string
	// DatabaseURL takes the place of the private PostgreSQL.
	DatabaseURL string
	// NATSListen is host:port. The default is on loopback.
	NATSListen string
	SyncAlways bool
	// Ports are the ones to try first, by name, in a folder that has not used any yet.
	Ports map[string]int
	Log   *slog.Logger
}

// Local is a locked data folder, with its servers running.
type Local struct {
	Secrets     *access.Secrets
	DatabaseURL string

	config  LocalConfig
	nats    *NATS
	ports   map[string]int
	closers []func()
}

// StartLocal takes the folder, and starts NATS and PostgreSQL on it.
func StartLocal(ctx context.Context, c LocalConfig) (*Local, error) {
	l := &Local{config: c, DatabaseURL: c.DatabaseURL, ports: map[string]int{}}
	for _, step := range []func(context.Context) error{l.open, l.startPostgres, l.startNATS} {
		if err := step(ctx); err != nil {
			l.Stop()
			return nil, err
		}
	}
	return l, nil
}

// Path names a file in the folder.
func (l *Local) Path(name string) string { return filepath.Join(l.config.Dir, name) }

func (l *Local) open(context.Context) error {
	if err := os.MkdirAll(l.config.Dir, 0o700); err != nil {
		return fmt.Errorf("%w; choose a writable folder with --dir", err)
	}
	lock, err := filelock.Open(l.Path("lock"))
	if errors.Is(err, filelock.ErrHeld) {
		return fmt.Errorf("another `gpuyard up` is running in %s: stop it, or choose another folder with --dir", l.config.Dir)
	} else if err != nil {
		return fmt.Errorf("%w; choose a writable folder with --dir", err)
	}
	l.closers = append(l.closers, func() { _ = lock.Close() })
	if saved, err := os.ReadFile(l.Path("ports.json")); err == nil && json.Unmarshal(saved, &l.ports) != nil || l.ports == nil {
		l.ports = map[string]int{} // they are only preferences
	}
	l.Secrets, err = access.Ensure(l.config.Dir)
	return err
}

// Address returns a free address on loopback: the one that this name had last time, if it can, so that URLs stay good.
func (l *Local) Address(name string) (string, error) {
	port, err := FreePort(cmp.Or(l.ports[name], l.config.Ports[name]))
	if err != nil {
		return "", err
	}
	return "127.0.0.1:" + strconv.Itoa(port), l.remember(name, port)
}

func (l *Local) remember(name string, port int) error {
	l.ports[name] = port
	saved, _ := json.Marshal(l.ports) // numbers always encode
	return os.WriteFile(l.Path("ports.json"), saved, 0o600)
}

func (l *Local) startPostgres(ctx context.Context) error {
	if l.DatabaseURL != "" {
		return nil
	}
	server, err := StartPostgres(ctx, PostgresConfig{
		Dir: l.Path("postgres"), Port: cmp.Or(l.ports["postgres"], l.config.Ports["postgres"]),
		OwnerPassword: l.Secrets.Get(access.DatabaseOwner), ReaderPassword: l.Secrets.Get(access.DatabaseReader),
	})
	if err != nil {
		return err
	}
	address, _, _ := strings.Cut(server.URL(Database), "?")
	l.DatabaseURL = address + privateMark
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	watcher.Go(func() { l.keepRunning(watching, server) })
	l.closers = append(l.closers, func() { stop(); watcher.Wait(); server.Stop() })
	return l.remember("postgres", server.Port())
}

func (l *Local) keepRunning(ctx context.Context, server *Postgres) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-server.Exited():
			l.config.Log.Warn("PostgreSQL ended; starting it again", "log", l.Path("postgres/log.old"))
			_ = retry.Until(ctx, func() error { return server.Start(ctx) }, func(err error) { l.config.Log.Error("PostgreSQL does not start", "error", err) })
		}
	}
}

func (l *Local) startNATS(context.Context) (err error) {
	listen := l.config.NATSListen
	if listen == "" {
		if listen, err = l.Address("nats"); err != nil {
			return err
		}
	}
	l.nats, err = StartNATS(NATSConfig{Dir: l.Path("nats"), Listen: listen, Secrets: l.Secrets, SyncAlways: l.config.SyncAlways, Log: l.config.Log})
	if err == nil {
		l.closers = append(l.closers, l.nats.Stop)
	}
	return err
}

// NATSURL is where a role connects, with its password.
func (l *Local) NATSURL(role access.Role) string {
	return l.Secrets.URL(role, "nats", l.nats.Address())
}

// Stop stops the servers, and frees the folder.
func (l *Local) Stop() {
	for i := len(l.closers) - 1; i >= 0; i-- {
		l.closers[i]()
	}
}
