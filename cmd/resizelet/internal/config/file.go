package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// maxFileSize is a hundred times a large configuration.
const maxFileSize = 1 << 20

// object is a JSON object. Files are merged in this form, where a setting that
// is absent differs from one that is zero.
type object = map[string]any

// file is one well-formed KubeletConfiguration.
type file struct {
	path    string
	values  object
	origins map[string]string
	ignored []string
	// errors are about the settings that were left out of values.
	errs []error
}

func readFile(path string) (*file, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w", err)
	}
	f := &file{path: path, origins: map[string]string{}}
	if err := f.parse(data); err != nil {
		return nil, err
	}
	if err := f.checkKind(); err != nil {
		return nil, err
	}
	f.checkTypes()
	return f, f.anchorPaths()
}

func readBounded(path string) ([]byte, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return data, err
}

var errEmpty = errors.New("the file is empty")

// parse reads the text twice: with the kubelet's parser, to which yes and off
// are booleans, and with one that knows the line of each setting.
func (f *file) parse(data []byte) error {
	if data = bytes.TrimPrefix(data, []byte("\ufeff")); json.Valid(data) {
		// The one escape of JSON that the YAML parser lacks.
		data = []byte(strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(string(data)))
	}
	text, err := yaml.YAMLToJSON(data)
	if err != nil {
		return f.syntaxError(data, err)
	}
	all, err := documents(data)
	if err != nil {
		return f.syntaxError(data, err)
	}
	if len(all) == 0 || all[0].Content[0].Tag == "!!null" && len(all) == 1 {
		return fmt.Errorf("%s: %w", f.at(1), errEmpty)
	}
	root := all[0].Content[0]
	if root.Kind != yamlnodes.MappingNode {
		return fmt.Errorf("%s: expected settings of the form name: value", f.at(root.Line))
	}
	f.locate("", root)
	for _, next := range all[1:] {
		if next.Content[0].Tag != "!!null" {
			f.ignored = append(f.ignored, notice("a further document", f.at(next.Line), "only the first is read"))
		}
	}
	return strictjson.UnmarshalCaseSensitivePreserveInts(text, &f.values)
}

func documents(data []byte) ([]*yamlnodes.Node, error) {
	var all []*yamlnodes.Node
	for decoder := yamlnodes.NewDecoder(bytes.NewReader(data)); ; {
		var document yamlnodes.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, &document)
	}
}

func (f *file) at(line int) string { return fmt.Sprintf("%s:%d", f.path, line) }

// syntaxError says "near" because the parser may name the line before the mistake. For
// some mistakes, and on the first line, it names none.
func (f *file) syntaxError(data []byte, err error) error {
	cause := strings.NewReplacer("yaml: line ", "near line ", "yaml: ", "").Replace(err.Error())
	if strings.HasSuffix(cause, "cannot start any token") && bytes.Contains(data, []byte("\n\t")) {
		cause += " (YAML is indented with spaces, not tabs)"
	}
	return fmt.Errorf("%s: %s", f.path, cause)
}

func (f *file) locate(prefix string, mapping *yamlnodes.Node) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		path := prefix + key.Value
		if seen[path] {
			f.ignored = append(f.ignored, notice(path, f.origins[path], fmt.Sprintf("set again on line %d", key.Line)))
		}
		seen[path], f.origins[path] = true, f.at(key.Line)
		if value.Kind == yamlnodes.MappingNode {
			f.locate(path+".", value)
		}
	}
}

func (f *file) where(path string) string {
	if where := origin(f.origins, path); strings.HasPrefix(where, f.path) {
		return where
	}
	return f.at(1)
}

func (f *file) checkKind() error {
	for _, want := range [][2]string{{"kind", "KubeletConfiguration"}, {"apiVersion", kubeletconfig.SchemeGroupVersion.String()}} {
		if key := want[0]; f.values[key] != want[1] {
			return fmt.Errorf("%s: the file must say %s: %s", f.where(key), key, want[1])
		}
	}
	return nil
}

// checkTypes decodes each setting alone, because a decoder names no field when
// it is a duration or a quantity that is wrong.
func (f *file) checkTypes() {
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		unknown, err := decode(object{key: f.values[key]}, &kubeletconfig.KubeletConfiguration{})
		if err != nil {
			path := culprit(key, f.values[key], func(v any) object { return object{key: v} })
			f.errs = append(f.errs, fmt.Errorf("%s: %s: %w", f.where(path), path, plainCause(err)))
			delete(f.values, key)
		}
		for _, path := range unknown {
			f.ignored = append(f.ignored, notice(path, f.where(path), "unknown"))
		}
	}
}

// culprit narrows a value that does not decode down to the member that does not.
// wrap puts a value in its place in an otherwise empty configuration.
func culprit(path string, value any, wrap func(any) object) string {
	fails := func(v any) bool {
		_, err := decode(wrap(v), &kubeletconfig.KubeletConfiguration{})
		return err != nil
	}
	if members, ok := value.(object); ok && !fails(object{}) {
		for _, key := range slices.Sorted(maps.Keys(members)) {
			if fails(object{key: members[key]}) {
				return culprit(path+"."+key, members[key], func(v any) object { return wrap(object{key: v}) })
			}
		}
	}
	return path
}

// decode returns the dotted names of the settings that it does not know.
func decode(values object, into *kubeletconfig.KubeletConfiguration) (unknown []string, err error) {
	text, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	strict, err := strictjson.UnmarshalStrict(text, into, strictjson.DisallowUnknownFields)
	for _, problem := range strict {
		if field, ok := errors.AsType[strictjson.FieldError](problem); ok {
			unknown = append(unknown, field.FieldPath())
		}
	}
	return unknown, err
}

func plainCause(err error) error {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	want := "a whole number in this setting's range"
	switch mismatch.Type.Kind() {
	case reflect.Bool:
		want = "true or false"
	case reflect.String:
		want = `a string (put it in quotes, and give a duration a unit, as in "30s")`
	case reflect.Slice:
		want = "a list"
	case reflect.Map, reflect.Struct:
		want = "a map"
	case reflect.Float64:
		want = "a number"
	default:
	}
	return fmt.Errorf("expected %s, found %s", want, mismatch.Value)
}

// anchorPaths makes relative paths start from the file's directory.
func (f *file) anchorPaths() error {
	dir, err := filepath.Abs(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	anchor := func(in object, keys ...string) {
		for _, key := range keys {
			if path, _ := in[key].(string); path != "" && !filepath.IsAbs(path) {
				in[key] = filepath.Join(dir, path)
			}
		}
	}
	anchor(f.values, "staticPodPath", "podLogsDir", "tlsCertFile", "tlsPrivateKeyFile", "resolvConf")
	authentication, _ := f.values["authentication"].(object)
	x509, _ := authentication["x509"].(object)
	anchor(x509, "clientCAFile")
	return nil
}
