package volume

import "regexp"

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces each $(NAME) that lookup knows, and $$ with $.
func expand(text string, lookup func(string) (string, bool)) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, found := lookup(match[2 : len(match)-1]); found {
			return value
		}
		return match
	})
}
