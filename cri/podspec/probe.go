package podspec

import v1 "k8s.io/api/core/v1"

// ProbeCommand expands an exec probe's command. It sees only the variables whose
// values stand in the container's spec, since it is quoted in events: one that
// is drawn from elsewhere is empty, as on a kubelet.
func ProbeCommand(c *v1.Container, command []string) ([]string, error) {
	env, left := Environment{}, budget(maxProcessText)
	for _, variable := range c.Env {
		env[variable.Name] = variable.Value
	}
	expanded := make([]string, len(command))
	for i, word := range command {
		expanded[i] = left.expand(word, env.Lookup)
	}
	return expanded, left.check("the probe's command")
}
