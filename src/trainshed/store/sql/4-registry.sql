-- A version's name is chosen by the service, so a repeated CreateModelPackage is known only by its token.
CREATE INDEX resources_by_token ON resources (kind, token);
