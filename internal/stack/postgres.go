package stack

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/gpuyard/gpuyard/internal/retry"
)

// The roles of a private server. The owner is what a managed database would give: no superuser, and no CREATEROLE.
const (
	superuser  = "postgres"
	OwnerRole  = "gpuyard"
	ReaderRole = "gpuyard_reader"
	Database   = "gpuyard"
)

// PostgresConfig sets up a private server on loopback.
type PostgresConfig struct {
	// Dir holds the data, the log and the superuser's password.
	Dir string
	// Port is taken if it is free. Otherwise another is.
	Port int
	// OwnerPassword and ReaderPassword are set at each start.
	OwnerPassword, ReaderPassword string
	// Scratch turns off fsync. The data then outlives a killed server, but not a lost machine.
	Scratch bool
}

// Postgres is a running server. Its methods are not for concurrent use.
type Postgres struct {
	config  PostgresConfig
	folder  *postgresFolder
	process *os.Process
	exited  chan struct{}
}

// StartPostgres creates the data folder if need be, ends a server that a killed process left in it, and starts one.
func StartPostgres(ctx context.Context, c PostgresConfig) (*Postgres, error) {
	folder, err := openPostgresFolder(c.Dir)
	if err != nil {
		return nil, err
	}
	p := &Postgres{config: c, folder: folder}
	for attempt := 1; ; attempt++ { // another process can take the port between our look and the server's bind
		if p.config.Port, err = FreePort(p.config.Port); err != nil {
			return nil, err
		}
		if err = p.Start(ctx); err == nil {
			return p, nil
		}
		if attempt == 3 || !strings.Contains(err.Error(), "could not bind") {
			return nil, err
		}
	}
}

// Start starts the server again on the same port, after Stop, Kill or a crash.
func (p *Postgres) Start(ctx context.Context) error {
	held, err := p.folder.claim(ctx)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := p.folder.initialise(held, p.config.Scratch); err != nil {
		return err
	}
	cmd := p.folder.command(held, "postgres", "-D", p.folder.seenByServer("data"), "-p", strconv.Itoa(p.config.Port),
		"-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "fsync="+strconv.FormatBool(!p.config.Scratch))
	if err := p.spawn(cmd); err != nil {
		return fmt.Errorf("start PostgreSQL: %w", err)
	}
	if err := p.prepare(ctx); err != nil {
		p.Stop()
		return fmt.Errorf("start PostgreSQL: %w\n%s", err, p.folder.logTail())
	}
	return nil
}

func (p *Postgres) spawn(cmd *exec.Cmd) error {
	log, err := p.folder.newLog()
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the signal at our death is tied to the thread that forked
		defer close(exited)
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // the log says why it ended
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.process, p.exited = cmd.Process, exited
	return nil
}

// prepare waits until the server answers, however long its recovery takes, and makes the roles and the database.
func (p *Postgres) prepare(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, p.SuperuserURL())
	for ; err != nil; conn, err = pgx.Connect(ctx, p.SuperuserURL()) {
		select {
		case <-p.exited:
			return errors.New("the server ended")
		default:
		}
		if strings.Contains(err.Error(), "28P01") || !retry.Sleep(ctx, 25*time.Millisecond) { // a wrong password stays wrong
			return err
		}
	}
	defer conn.Close(ctx)
	quoted := func(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
	for _, statement := range []string{
		"CREATE ROLE " + OwnerRole, "ALTER ROLE " + OwnerRole + " LOGIN PASSWORD " + quoted(p.config.OwnerPassword),
		"CREATE ROLE " + ReaderRole, "ALTER ROLE " + ReaderRole + " LOGIN PASSWORD " + quoted(p.config.ReaderPassword),
		"GRANT " + ReaderRole + " TO " + OwnerRole, "CREATE DATABASE " + Database + " OWNER " + OwnerRole,
	} {
		if _, err := conn.Exec(ctx, statement); err != nil && !strings.Contains(err.Error(), "already exists") {
			return err
		}
	}
	return nil
}

// Port is where the server listens.
func (p *Postgres) Port() int { return p.config.Port }

// PID is the postmaster's.
func (p *Postgres) PID() int { return p.process.Pid }

// URL connects to a database as its owner.
func (p *Postgres) URL(database string) string {
	return p.url(OwnerRole, p.config.OwnerPassword, database)
}

// ReaderURL connects to a database as the role that can only read the views.
func (p *Postgres) ReaderURL(database string) string {
	return p.url(ReaderRole, p.config.ReaderPassword, database)
}

// SuperuserURL connects to the server's own database as its superuser.
func (p *Postgres) SuperuserURL() string { return p.url(superuser, p.folder.password, "postgres") }

func (p *Postgres) url(user, password, database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(user, password), Host: "127.0.0.1:" + strconv.Itoa(p.config.Port), Path: database}
	return u.String() + "?sslmode=disable"
}

// Exited is closed when the server's current process ends.
func (p *Postgres) Exited() <-chan struct{} { return p.exited }

// Stop shuts the server down cleanly.
func (p *Postgres) Stop() { p.end(syscall.SIGINT) }

// Kill ends the server as a crash would, with no checkpoint.
func (p *Postgres) Kill() { p.end(syscall.SIGKILL) }

func (p *Postgres) end(signal syscall.Signal) {
	_ = p.process.Signal(signal) // it may have ended already
	select {
	case <-p.exited:
	case <-time.After(time.Minute):
		_ = p.process.Signal(syscall.SIGQUIT)
		<-p.exited
	}
}
