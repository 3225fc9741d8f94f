package yamlfile

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// resolver rewrites a tree in place, so that it holds no alias and no merge. An alias becomes the node that it
// names, which is shared and not copied.
type resolver struct {
	// values counts the nodes met so far, and for each alias all that it stands for.
	values int
	// sizes holds the number of values in each node that has an anchor and has been resolved.
	sizes map[*yaml.Node]int
}

func resolve(root *yaml.Node) (*yaml.Node, error) {
	r := &resolver{sizes: map[*yaml.Node]int{}}
	return r.resolve(root, 0)
}

// resolve returns what a node stands for. The node lies inside depth lists and objects.
func (r *resolver) resolve(node *yaml.Node, depth int) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		return r.follow(node)
	}
	if node.Kind != yaml.ScalarNode && depth >= MaxDepth {
		return nil, tooDeep(node.Line)
	}

	r.values++
	for i, child := range node.Content {
		resolved, err := r.resolve(child, depth+1)
		if err != nil {
			return nil, err
		}
		node.Content[i] = resolved
	}
	if node.Kind == yaml.MappingNode {
		if err := merge(node); err != nil {
			return nil, err
		}
	}

	if node.Anchor != "" {
		r.sizes[node] = r.size(node)
	}
	return node, nil
}

// follow returns the node that an alias names. An anchor comes before its aliases, so that node has been resolved
// unless the alias lies inside it.
func (r *resolver) follow(alias *yaml.Node) (*yaml.Node, error) {
	size, resolved := r.sizes[alias.Alias]
	if !resolved {
		return nil, fmt.Errorf("line %d: an alias lies inside the value that it names: remove it", alias.Line)
	}

	r.values += size
	if r.values > MaxValues {
		return nil, fmt.Errorf("line %d: with its aliases the file has more than %d values: use fewer aliases",
			alias.Line, MaxValues)
	}
	return alias.Alias, nil
}

// size returns the number of values in a resolved node.
func (r *resolver) size(node *yaml.Node) int {
	if size, known := r.sizes[node]; known {
		return size
	}
	size := 1
	for _, child := range node.Content {
		size += r.size(child)
	}
	return size
}

// merge replaces an object's << key with the entries of the object, or list of objects, that it gives.
// The object's own keys override merged ones, and an earlier source overrides a later one.
func merge(object *yaml.Node) error {
	var entries []*yaml.Node
	var mergeKey, merged *yaml.Node
	for entry := range slices.Chunk(object.Content, 2) {
		key := entry[0]
		switch {
		case key.Tag != mergeTag:
			entries = append(entries, entry...)
		case mergeKey != nil:
			return fmt.Errorf("line %d: << is given twice: list the objects in one, as in <<: [*a, *b]", key.Line)
		default:
			mergeKey = key
			merged = entry[1]
		}
	}
	if mergeKey == nil {
		return nil
	}

	sources := []*yaml.Node{merged}
	if merged.Kind == yaml.SequenceNode {
		sources = merged.Content
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: << merges objects only: give it the alias of one, as in <<: *a", mergeKey.Line)
		}
	}
	object.Content = withDefaults(entries, sources)
	return nil
}

// withDefaults appends to a list of keys and values the entries of each source whose keys it lacks.
func withDefaults(entries, sources []*yaml.Node) []*yaml.Node {
	present := map[string]bool{}
	noted := 0
	for _, source := range sources {
		// Keys are noted between sources only, so that a key repeated within one is kept, and is reported later.
		for ; noted < len(entries); noted += 2 {
			present[entries[noted].Value] = true
		}
		for entry := range slices.Chunk(source.Content, 2) {
			if !present[entry[0].Value] {
				entries = append(entries, entry...)
			}
		}
	}
	return entries
}
