package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/store/azure"
)

type azureFlags struct {
	container string
	config    azure.Config
}

func (a *azureFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&a.container, "azure_blob_container_name", "", "a container that exists (default: $AZURE_STORAGE_CONTAINER_NAME)")
	flags.StringVar(&a.config.AccountURL, "azure_blob_account_url", "", "URL of the storage account (default: $AZURE_STORAGE_ACCOUNT_URL)")
	flags.StringVar(&a.config.ConnectionString, "azure_blob_connection_string", "", "the account and its key; $AZURE_STORAGE_CONNECTION_STRING keeps that out of the process list")
}

func (a *azureFlags) blobs(given givenFlags) (*copybench.Objects, error) {
	container := cmp.Or(a.container, os.Getenv("AZURE_STORAGE_CONTAINER_NAME"))
	if container == "" {
		return nil, errors.New("--backend AZURE_BLOB needs --azure_blob_container_name")
	}
	if a.config.ConnectionString != "" {
		given.noEffect("with --azure_blob_connection_string", "azure_blob_account_url")
	}
	return &copybench.Objects{Bucket: container, Azure: &a.config}, nil
}
