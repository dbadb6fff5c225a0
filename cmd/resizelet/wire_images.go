package main

import (
	"fmt"

	"github.com/resizelet/resizelet/actors/pod/image"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// connectImages makes the puller, with its sources of credentials and its records.
func (d *daemon) connectImages(cache *objects.Cache) (err error) {
	pulls, root := d.cfg.Pulls, d.cfg.Layout.Root
	options := image.Options{
		Runtime: d.runtime, Objects: cache,
		Limits:  image.Limits{QPS: int(pulls.QPS), Burst: int(pulls.Burst), Parallel: pulls.Parallel},
		Sources: []image.CredentialSource{image.PullSecrets{Secret: cache.Secret}, image.DockerConfig{RootDir: root, Log: d.log}},
	}
	for _, provider := range pulls.Providers.List {
		options.Sources = append(options.Sources, image.NewProvider(provider, cache))
	}
	if pulls.Verification != nil {
		if options.Records, err = image.OpenRecords(root, *pulls.Verification, d.log); err != nil {
			return fmt.Errorf("read the records of image pulls: %w", err)
		}
	}
	d.images = image.NewPuller(options)
	return nil
}
