package workers

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gpuyard/gpuyard/internal/textfile"
)

const (
	maxFileBytes  = 4 << 20
	lookupTimeout = 3 * time.Second
)

// Source lists the workers afresh at each call. It is not safe for concurrent use.
type Source struct {
	// Fixed come from flags.
	Fixed []Spec
	// File, if set, is a YAML or JSON file with more.
	File string
	// Defaults gives APIKey and MaxRequests to the workers that have none.
	Defaults Spec
	// Lookup resolves a name. The default is the system's resolver.
	Lookup func(ctx context.Context, host string) ([]string, error)

	checked  []Worker
	resolved map[string][]string
}

// Reload reads the file. After an error, the workers stay as they were.
func (s *Source) Reload() error {
	specs, err := readFile(s.File)
	if err != nil {
		return fmt.Errorf("config %s: %w", s.File, err)
	}
	if specs = slices.Concat(s.Fixed, specs); len(specs) > MaxWorkers {
		return fmt.Errorf("%d workers are over the limit of %d: split them between routers", len(specs), MaxWorkers)
	}
	checked, seen := make([]Worker, len(specs)), map[string]bool{}
	for i, spec := range specs {
		spec.APIKey, spec.MaxRequests = cmp.Or(spec.APIKey, s.Defaults.APIKey), cmp.Or(spec.MaxRequests, s.Defaults.MaxRequests)
		if checked[i], err = spec.check(); err != nil {
			return err
		}
		if seen[checked[i].Name] {
			return fmt.Errorf("worker %s is listed twice: remove one, or give each a name", checked[i].Name)
		}
		seen[checked[i].Name] = true
	}
	s.checked = checked
	return nil
}

// List returns the workers, one for each address of a DNS name. A name that
// fails to resolve keeps its last addresses, and the error says so.
func (s *Source) List(ctx context.Context) (list []Worker, err error) {
	resolved := map[string][]string{}
	for _, w := range s.checked {
		if !w.many {
			list = append(list, w)
			continue
		}
		host, port, _ := net.SplitHostPort(w.Address)
		addresses, failure := s.lookup(ctx, host)
		resolved[host], err = addresses, errors.Join(err, failure)
		for _, address := range addresses {
			list = append(list, w.at(net.JoinHostPort(address, port)))
		}
	}
	s.resolved = resolved
	if len(list) > MaxWorkers {
		return list[:MaxWorkers], fmt.Errorf("DNS gives %d workers; using the first %d", len(list), MaxWorkers)
	}
	return list, err
}

func (s *Source) lookup(ctx context.Context, host string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	lookup := s.Lookup
	if lookup == nil {
		lookup = net.DefaultResolver.LookupHost
	}
	addresses, err := lookup(ctx, host)
	if err != nil {
		return s.resolved[host], fmt.Errorf("%s does not resolve, and keeps its %d workers: %w", host, len(s.resolved[host]), err)
	}
	// A server with an address of each family is one server.
	if v4 := slices.DeleteFunc(slices.Clone(addresses), func(a string) bool { return net.ParseIP(a).To4() == nil }); len(v4) > 0 {
		addresses = v4
	}
	return slices.Compact(slices.Sorted(slices.Values(addresses))), nil
}

// at is the worker behind one address of a DNS name. It keeps the name for Host and TLS.
func (w Worker) at(address string) Worker {
	if w.Name == w.Base.String() {
		w.Name = w.Base.Scheme + "://" + address + w.Base.Path
	} else {
		w.Name += "@" + address
	}
	w.Address = address
	return w
}

// UnmarshalYAML lets a bare URL stand for an entry, and refuses unknown keys.
func (s *Spec) UnmarshalYAML(decode func(any) error) error {
	if decode(&s.URL) == nil {
		return nil
	}
	type entry Spec
	return decode((*entry)(s))
}

var (
	quotedValue = regexp.MustCompile(" `[^`]*`")
	goType      = regexp.MustCompile(` (not found in|into) (type )?(\[\])?workers\.\w+`)
)

func readFile(path string) ([]Spec, error) {
	if path == "" {
		return nil, nil
	}
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return nil, err
	}
	type file struct {
		Workers *[]Spec `yaml:"workers"`
	}
	var config file
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&config); err != nil && !errors.Is(err, io.EOF) {
		// The library quotes values, and one may be a key.
		return nil, errors.New(goType.ReplaceAllString(quotedValue.ReplaceAllString(err.Error(), ""), " is not expected here"))
	}
	if config.Workers == nil { // also what a file looks like while an editor saves it
		return nil, errors.New(`it has no "workers" list; write "workers: []" for none`)
	}
	if decoder.Decode(&config) == nil {
		return nil, errors.New("it has several YAML documents: put all the workers in one list")
	}
	return *config.Workers, nil
}
