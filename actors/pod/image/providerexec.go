package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	providerapi "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
)

// maxResponse is hundreds of times a real one.
const maxResponse = 1 << 20

// run runs the provider's program once. Its errors repeat nothing that the program
// printed, which may hold credentials. The versions of the protocol share their fields.
func (p *Provider) run(ctx context.Context, request providerapi.CredentialProviderRequest) (*providerapi.CredentialProviderResponse, error) {
	request.TypeMeta = metav1.TypeMeta{APIVersion: p.config.APIVersion, Kind: "CredentialProviderRequest"}
	input, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(p.timeout, func() { stop(fmt.Errorf("it gave no answer in %s", p.timeout)) }).Stop()

	output := &boundedBuffer{full: func() { stop(errors.New("it printed more than 1 MiB")) }}
	cmd := exec.CommandContext(ctx, p.config.Program, p.config.Args...)
	cmd.Stdin, cmd.Stdout, cmd.Env = bytes.NewReader(append(input, '\n')), output, os.Environ()
	for _, v := range p.config.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	// A script's children end with it, and one that it leaves behind is not waited for.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return nil, fmt.Errorf("it failed: %w", err)
	}

	var response providerapi.CredentialProviderResponse
	if json.Unmarshal(output.text, &response) != nil || response.Kind != "CredentialProviderResponse" {
		return nil, errors.New("what it printed is not a CredentialProviderResponse in JSON")
	}
	if response.APIVersion != p.config.APIVersion {
		return nil, fmt.Errorf("the apiVersion of its answer is not %s", p.config.APIVersion)
	}
	return &response, nil
}

// boundedBuffer calls full in place of growing past maxResponse.
type boundedBuffer struct {
	text []byte
	full func()
}

func (b *boundedBuffer) Write(more []byte) (int, error) {
	if len(b.text)+len(more) > maxResponse {
		b.full()
	} else {
		b.text = append(b.text, more...)
	}
	return len(more), nil
}
