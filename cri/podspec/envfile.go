package podspec

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const blanks = " \t"

// fileKey reads a variable from a file that an earlier container has written.
func (s Sources) fileKey(ref *v1.FileKeySelector) (value string, found bool, err error) {
	data, err := s.File(ref.VolumeName, ref.Path, maxProcessText)
	if err == nil {
		value, found, err = lookUpEnvFile(string(data), ref.Key)
	}
	switch optional := ptr.Deref(ref.Optional, false); {
	case optional && errors.Is(err, fs.ErrNotExist):
		return "", false, nil
	case err != nil:
		return "", false, fmt.Errorf("env file %q in volume %q: %w", ref.Path, ref.VolumeName, err)
	case !found && !optional:
		return "", false, fmt.Errorf("environment variable key %q not found in file %q of volume %q", ref.Key, ref.Path, ref.VolumeName)
	}
	return value, found, nil
}

// lookUpEnvFile finds the first line that sets the key. It reads the format of Kubernetes
// 1.35 on, NAME='value', and that of 1.34, NAME=value. Its errors quote nothing of the file.
func lookUpEnvFile(text, key string) (value string, found bool, err error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	for rest := text; rest != ""; {
		start := len(text) - len(rest)
		line, after, _ := strings.Cut(rest, "\n")
		if line = strings.Trim(line, blanks); line == "" || line[0] == '#' {
			rest = after
			continue
		}
		name, _, assigns := strings.Cut(line, "=")
		if name = strings.TrimRight(name, blanks); !assigns || name == "" {
			err = errors.New("it is not NAME='value'")
		} else {
			_, rest, _ = strings.Cut(rest, "=")
			value, rest, err = cutEnvValue(strings.TrimLeft(rest, blanks))
		}
		if err != nil {
			return "", false, fmt.Errorf("line %d: %w", 1+strings.Count(text[:start], "\n"), err)
		}
		if name == key {
			return value, true, nil
		}
	}
	return "", false, nil
}

// cutEnvValue takes a value off the front of text, up to the end of its last line. One in
// single quotes is literal. Any other goes on after a backslash, with a space in its place.
func cutEnvValue(text string) (value, rest string, err error) {
	if quoted, ok := strings.CutPrefix(text, "'"); ok {
		if value, rest, ok = strings.Cut(quoted, "'"); !ok {
			return "", "", errors.New("the quote is not closed")
		}
		tail, rest, _ := strings.Cut(rest, "\n")
		if tail = strings.TrimLeft(tail, blanks); tail != "" && tail[0] != '#' {
			return "", "", errors.New("only a comment may follow the closing quote")
		}
		return value, rest, nil
	}
	var parts []string
	for more := true; more; {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		if line = strings.Trim(line, blanks); parts != nil && (line == "" || line[0] == '#') {
			return "", "", errors.New("a backslash ends a line, and the value does not go on in the next")
		}
		line, more = strings.CutSuffix(line, `\`)
		parts = append(parts, strings.TrimRight(line, blanks))
	}
	return strings.Trim(strings.Join(parts, " "), blanks), text, nil
}
