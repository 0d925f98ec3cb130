package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/spf13/pflag"

	"github.com/ferry-xfer/ferry/internal/bench/copybench"
	"github.com/ferry-xfer/ferry/store/s3"
)

type objFlags struct {
	bucket, endpoint, scheme, region   string
	accessKey, secretKey, sessionToken string
	caBundle, checksum                 string
	virtualHosts, accelerated          bool
}

func (o *objFlags) declare(flags *pflag.FlagSet) {
	flags.StringVar(&o.bucket, "obj_bucket_name", "", "a bucket that exists (default: $AWS_DEFAULT_BUCKET)")
	flags.StringVar(&o.endpoint, "obj_endpoint_override", "", "URL, or host and port, of the service (default: $AWS_ENDPOINT_OVERRIDE, or the SDK's)")
	flags.StringVar(&o.scheme, "obj_scheme", "http", "http or https, for an endpoint that names neither")
	flags.StringVar(&o.region, "obj_region", "", "region (default: the SDK's, or eu-central-1)")
	flags.StringVar(&o.accessKey, "obj_access_key", "", "access key (default: the SDK's credentials)")
	flags.StringVar(&o.secretKey, "obj_secret_key", "", "its secret; $AWS_SECRET_ACCESS_KEY keeps that out of the process list")
	flags.StringVar(&o.sessionToken, "obj_session_token", "", "its session token, if it is temporary")
	flags.StringVar(&o.caBundle, "obj_ca_bundle", "", "PEM file of the certificates to trust")
	flags.BoolVar(&o.virtualHosts, "obj_use_virtual_addressing", false, "put the bucket in the host name, not the path")
	flags.StringVar(&o.checksum, "obj_req_checksum", "supported", "supported, to send and check checksums, or required, for neither")
	flags.Uint64("obj_crt_min_limit", 0, "accepted, with no effect")
	flags.BoolVar(&o.accelerated, "obj_accelerated_enable", false, "refused: Ferry has no vendor engines")
	flags.String("obj_accelerated_type", "", "accepted, with no effect")
}

func (o *objFlags) objects(ctx context.Context, given givenFlags) (*copybench.Objects, error) {
	o.bucket = cmp.Or(o.bucket, os.Getenv("AWS_DEFAULT_BUCKET"))
	o.endpoint = cmp.Or(o.endpoint, os.Getenv("AWS_ENDPOINT_OVERRIDE"))
	if err := o.check(); err != nil {
		return nil, err
	}
	given.noEffect("here: Ferry splits large objects by itself", "obj_crt_min_limit")
	given.noEffect("here: Ferry has no vendor engines", "obj_accelerated_type")
	if o.endpoint != "" && !strings.Contains(o.endpoint, "://") {
		o.endpoint = o.scheme + "://" + o.endpoint
	} else if !strings.HasPrefix(o.endpoint, o.scheme+"://") {
		given.noEffect("unless --obj_endpoint_override is a bare host and port", "obj_scheme")
	}
	config, err := o.awsConfig(ctx)
	if o.endpoint == "" && config.BaseEndpoint == nil && !o.virtualHosts {
		given.noEffect("on Amazon's own endpoints, which have the bucket in the host name", "obj_use_virtual_addressing")
	}
	return &copybench.Objects{
		Bucket: o.bucket,
		Config: s3.Config{AWS: &config, Endpoint: o.endpoint, VirtualHosts: o.virtualHosts},
	}, err
}

func (o *objFlags) check() error {
	switch {
	case o.bucket == "":
		return errors.New("--backend OBJ needs --obj_bucket_name")
	case o.accelerated:
		return errors.New("--obj_accelerated_enable asks for a vendor's engine, and Ferry has none")
	case (o.accessKey == "") != (o.secretKey == ""), o.sessionToken != "" && o.accessKey == "":
		return errors.New("--obj_access_key and --obj_secret_key go together, and --obj_session_token needs both")
	}
	return errors.Join(checkChoice("obj_scheme", o.scheme), checkChoice("obj_req_checksum", o.checksum))
}

func (o *objFlags) awsConfig(ctx context.Context) (aws.Config, error) {
	options := []func(*awsconfig.LoadOptions) error{awsconfig.WithRegion(o.region), awsconfig.WithDefaultRegion("eu-central-1")}
	up, down := aws.RequestChecksumCalculationWhenSupported, aws.ResponseChecksumValidationWhenSupported
	if o.checksum == "required" {
		up, down = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
	}
	options = append(options, awsconfig.WithRequestChecksumCalculation(up), awsconfig.WithResponseChecksumValidation(down))
	if o.accessKey != "" {
		options = append(options, awsconfig.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(o.accessKey, o.secretKey, o.sessionToken)))
	}
	if o.caBundle != "" {
		pem, err := os.ReadFile(o.caBundle)
		if err != nil {
			return aws.Config{}, fmt.Errorf("--obj_ca_bundle: %w", err)
		}
		options = append(options, awsconfig.WithCustomCABundle(bytes.NewReader(pem)))
	}
	return awsconfig.LoadDefaultConfig(ctx, options...)
}
