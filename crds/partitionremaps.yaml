# helm/kremap/files/partitionremaps.yaml is a copy of this file; `make crd` refreshes it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: partitionremaps.kremap.io
spec:
  group: kremap.io
  scope: Namespaced
  names:
    kind: PartitionRemap
    listKind: PartitionRemapList
    plural: partitionremaps
    singular: partitionremap
    shortNames: [remap]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.proxy.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Topics, type: integer, jsonPath: .status.topicCount}
        - {name: Virtual, type: integer, jsonPath: .status.virtualPartitions}
        - {name: Physical, type: integer, jsonPath: .status.physicalPartitions}
        - {name: Endpoint, type: string, jsonPath: .status.bootstrapServers}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason', priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Kafka topics that clients see with more partitions than the brokers hold, and the proxies that
            serve them. The annotation kremap.io/pause-reconciliation set to "true" pauses the resource, and
            kremap.io/cutover lists the topics that may switch under a Manual migration. A pod of its
            namespace with the label kremap.io/inject set to its name gets the proxy as a sidecar.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,54}[a-z0-9])?$')
              message: >-
                the name becomes that of a Service, so it must start with a letter, hold no dot, and have at
                most 56 characters
            - rule: "!has(self.spec.external) || self.metadata.name.size() <= 47"
              message: with spec.external, the name can have at most 47 characters
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The topics, the cluster that holds them, and how to run the proxy.
              type: object
              required: [kafka]
              x-kubernetes-validations:
                # A row's own rules can't see spec.migration, and a search for each row's old self would exceed
                # CEL's budget. The sum of two keyed lists has the new rows in the places of the old ones, and
                # the three lists of digits count through those places. A revert may take the block away too.
                - rule: >-
                    has(self.migration) || has(oldSelf.migration) ||
                    [oldSelf.topics + self.topics].all(rows,
                    [0, 100, 200, 300, 400].all(hundreds,
                    [0, 10, 20, 30, 40, 50, 60, 70, 80, 90].all(tens,
                    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(ones,
                    hundreds + tens + ones >= oldSelf.topics.size() ||
                    [oldSelf.topics[hundreds + tens + ones]].all(old,
                    [rows[hundreds + tens + ones]].all(row,
                    old.name == '' || has(old.pools) ||
                    !(row.?physicalTopic.orValue('') in [old.?physicalTopic.orValue('')]) ||
                    !(has(old.virtualPartitions) || has(old.physicalPartitions)) ||
                    row.?physicalPartitions.orValue(
                    row.?virtualPartitions.orValue(0) / row.?compressionRatio.orValue(1)) ==
                    old.?physicalPartitions.orValue(
                    old.?virtualPartitions.orValue(0) / old.?compressionRatio.orValue(1))))))))
                  fieldPath: .topics
                  message: >-
                    physicalPartitions can't change, because records stay where they were written; add the
                    block spec.migration to have the operator move them, or, to correct a row that was never
                    provisioned, remove it, apply, and add it again
              properties:
                kafka:
                  description: How the operator and the proxies reach the brokers.
                  type: object
                  required: [bootstrapServers]
                  x-kubernetes-validations:
                    - rule: >-
                        !self.securityProtocol.startsWith('SASL') || has(self.saslSecret) ||
                        (has(self.oauthbearer) && self.oauthbearer.provider == 'aws-msk-iam')
                      message: this securityProtocol needs a saslSecret
                    - rule: >-
                        !has(self.saslSecret) || self.saslSecret.mechanism != 'OAUTHBEARER' ||
                        has(self.oauthbearer)
                      message: the mechanism OAUTHBEARER needs the block oauthbearer
                  properties:
                    bootstrapServers:
                      description: >-
                        Brokers, as HOST:PORT. A host without a dot is a Service in the resource's namespace.
                        A prefix such as SASL_SSL:// is ignored; securityProtocol decides.
                      type: array
                      minItems: 1
                      items: {type: string, pattern: '^\S+:[0-9]{1,5}$'}
                    securityProtocol:
                      description: What the brokers' listener speaks.
                      type: string
                      enum: [PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL]
                      default: PLAINTEXT
                    tlsSecret:
                      description: >-
                        A Secret with the brokers' CA (ca.crt), a client certificate (tls.crt and tls.key), or
                        both. Without a CA, the public ones are trusted.
                      type: object
                      required: [name]
                      properties:
                        name: &secretName
                          description: The Secret's name, in the resource's namespace.
                          type: string
                          maxLength: 253
                          pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'
                        caKey: &caKey {description: "The key of the CA, if it is not ca.crt.", type: string}
                        certKey: &certKey
                          description: The key of the certificate, if it is not tls.crt.
                          type: string
                        keyKey: &keyKey
                          description: The key of the private key, if it is not tls.key.
                          type: string
                    caSecret:
                      description: A Secret with the brokers' CA, where that is kept apart from tlsSecret.
                      type: object
                      required: [name]
                      properties:
                        name: *secretName
                        key: *caKey
                    insecureSkipVerify:
                      description: Accept any certificate from the brokers. For trials only.
                      type: boolean
                    saslSecret:
                      description: A Secret with the username and password of the proxy's own principal.
                      type: object
                      required: [name]
                      properties:
                        name: *secretName
                        mechanism:
                          description: The SASL mechanism. With the block oauthbearer, it is always OAUTHBEARER.
                          type: string
                          enum: [PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER]
                          default: PLAIN
                        username: {description: "The user name, if the Secret doesn't hold it.", type: string}
                        usernameKey:
                          description: The key of the user name, if it is not username.
                          type: string
                        passwordKey:
                          description: The key of the password, if it is not password.
                          type: string
                    oauthbearer:
                      description: Log in to the brokers with tokens.
                      type: object
                      required: [provider]
                      x-kubernetes-validations:
                        - rule: "self.provider == 'oidc' ? has(self.tokenUrl) : has(self.region)"
                          message: the provider oidc needs a tokenUrl, and aws-msk-iam a region
                      properties:
                        provider:
                          description: >-
                            With oidc, the username and password of saslSecret are the client's id and secret.
                            With aws-msk-iam, the operator and each proxy sign with their pod's AWS identity.
                          type: string
                          enum: [oidc, aws-msk-iam]
                        tokenUrl: {description: Where oidc gets tokens., type: string, pattern: '^https?://'}
                        scope: {description: The scope that oidc asks for., type: string}
                        extensions:
                          description: SASL extensions, such as Confluent Cloud's logicalCluster.
                          type: object
                          additionalProperties: {type: string}
                        region: {description: The AWS region of the MSK cluster., type: string}
                    connectionTimeoutMs:
                      description: How long to try to connect to a broker. 10000 if unset.
                      type: integer
                      minimum: 1
                      maximum: 120000
                    requestTimeoutMs:
                      description: How long to wait for a broker's answer. 30000 if unset.
                      type: integer
                      minimum: 1
                      maximum: 600000
                    metadataRefreshIntervalSecs:
                      description: How often a proxy refreshes its metadata; 0 is on demand only. 30 if unset.
                      type: integer
                      format: int32
                      minimum: 0
                    groupSweepIntervalSecs:
                      description: How often the offsets of groups that Kafka has expired are removed. 600 if unset.
                      type: integer
                      format: int32
                      minimum: 1
                formatLevel:
                  description: >-
                    Raises the Kafka cluster's format level to this, once the proxies have rolled out. That
                    can't be undone, so first restart all sidecars, and upgrade every other replica. A cluster
                    that is new to kremap starts at this level, or else at the highest, or at 1 if proxy.image
                    is set.
                  type: integer
                  format: int32
                  minimum: 1
                  maximum: 2
                maxVirtualPartitions:
                  description: >-
                    The most virtual partitions that a topic may have, whether a row or a client asks for them.
                    100000 if unset.
                  type: integer
                  format: int32
                  minimum: 1
                topics:
                  description: >-
                    One row per topic or pattern. A name wins over a pattern, and an earlier pattern over a
                    later one. Topics that match no row pass through. Removing a row deletes nothing; under
                    spec.migration it goes back to a plain source that still exists.
                  type: array
                  default: []
                  maxItems: 500
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name, pattern]
                  x-kubernetes-validations:
                    # A longer list, or == for `in`, would exceed CEL's budget. The list's keys refuse any duplicate.
                    - rule: >-
                        self.size() > 200 || self.all(row, row.name == '' ||
                        self.exists_one(other, other.name in [row.name]))
                      message: a topic is listed twice
                  items:
                    description: >-
                      Any two of virtualPartitions, physicalPartitions and compressionRatio give the third.
                    type: object
                    x-kubernetes-validations:
                      - rule: (self.name == '') != (self.pattern == '')
                        message: a row needs a name or a pattern, and not both
                      - rule: >-
                          has(self.pools) || has(self.compressionRatio) ||
                          (has(self.virtualPartitions) && has(self.physicalPartitions))
                        message: >-
                          a row needs two of virtualPartitions, physicalPartitions and compressionRatio, or
                          the ratio alone, or pools
                      - rule: >-
                          !has(self.pools) || !(has(self.physicalPartitions) || has(self.compressionRatio) ||
                          has(self.physicalTopic) || self.strategy == 'block')
                        message: pools can't go with physicalPartitions, compressionRatio, physicalTopic or a strategy
                      - rule: self.?virtualPartitions.orValue(0) % self.?physicalPartitions.orValue(1) == 0
                        message: virtualPartitions must be a multiple of physicalPartitions
                      - rule: self.?virtualPartitions.orValue(0) % self.?compressionRatio.orValue(1) == 0
                        message: virtualPartitions must be a multiple of compressionRatio
                      - rule: >-
                          !has(self.virtualPartitions) || !has(self.physicalPartitions) ||
                          !has(self.compressionRatio) ||
                          self.virtualPartitions == self.physicalPartitions * self.compressionRatio
                        message: compressionRatio must be virtualPartitions divided by physicalPartitions
                      - rule: self.pattern == '' || !has(self.physicalTopic)
                        message: physicalTopic needs a row that names one topic
                      # The rules below guard data that exists. So they let off a pattern, a row that had no
                      # counts, and a row that moves to another physicalTopic, or into or out of a pool.
                      - rule: >-
                          has(self.pools) || has(oldSelf.pools) ||
                          self.name == '' || has(self.physicalTopic) != has(oldSelf.physicalTopic) ||
                          (has(self.physicalTopic) && self.physicalTopic != oldSelf.physicalTopic) ||
                          !(has(oldSelf.virtualPartitions) || has(oldSelf.physicalPartitions)) ||
                          self.?physicalPartitions.orValue(
                          self.?virtualPartitions.orValue(0) / self.?compressionRatio.orValue(1)) ==
                          oldSelf.?physicalPartitions.orValue(
                          oldSelf.?virtualPartitions.orValue(0) / oldSelf.?compressionRatio.orValue(1)) ||
                          self.?virtualPartitions.orValue(
                          self.?physicalPartitions.orValue(0) * self.?compressionRatio.orValue(0)) ==
                          oldSelf.?virtualPartitions.orValue(
                          oldSelf.?physicalPartitions.orValue(0) * oldSelf.?compressionRatio.orValue(0))
                        message: >-
                          physicalPartitions can't change together with virtualPartitions, because a migration
                          keeps each record in its partition
                      - rule: >-
                          has(self.pools) || has(oldSelf.pools) ||
                          self.name == '' || has(self.physicalTopic) != has(oldSelf.physicalTopic) ||
                          (has(self.physicalTopic) && self.physicalTopic != oldSelf.physicalTopic) ||
                          !(has(oldSelf.virtualPartitions) || has(oldSelf.physicalPartitions)) ||
                          self.strategy == oldSelf.strategy
                        message: strategy can't change, because records stay where they were written
                      - rule: >-
                          self.name == '' || has(self.physicalTopic) != has(oldSelf.physicalTopic) ||
                          (has(self.physicalTopic) && self.physicalTopic != oldSelf.physicalTopic) ||
                          self.?virtualPartitions.orValue(
                          self.?physicalPartitions.orValue(0) * self.?compressionRatio.orValue(0)) >=
                          oldSelf.?virtualPartitions.orValue(
                          oldSelf.?physicalPartitions.orValue(0) * oldSelf.?compressionRatio.orValue(0))
                        message: virtualPartitions can't shrink, as no Kafka topic can
                      - rule: >-
                          self.name == '' || has(self.physicalTopic) != has(oldSelf.physicalTopic) ||
                          (has(self.physicalTopic) && self.physicalTopic != oldSelf.physicalTopic) ||
                          !(has(oldSelf.virtualPartitions) || has(oldSelf.physicalPartitions)) ||
                          oldSelf.strategy != 'block' ||
                          self.?virtualPartitions.orValue(
                          self.?physicalPartitions.orValue(0) * self.?compressionRatio.orValue(0)) <=
                          oldSelf.?virtualPartitions.orValue(
                          oldSelf.?physicalPartitions.orValue(0) * oldSelf.?compressionRatio.orValue(0))
                        message: virtualPartitions can't grow under the block strategy, only under modulo
                    properties:
                      name:
                        description: The topic, as clients know it. The operator creates it.
                        type: string
                        default: ""
                        maxLength: 249
                        pattern: '^[A-Za-z0-9._-]*$'
                      pattern:
                        description: >-
                          A Python regular expression that matches whole topic names. It applies when a
                          client creates a topic through the proxy; the operator creates nothing for it.
                        type: string
                        default: ""
                        maxLength: 1024
                      virtualPartitions:
                        description: The partitions that clients see. It can grow under the modulo strategy.
                        type: integer
                        minimum: 1
                        maximum: 2147483647
                      physicalPartitions:
                        description: The partitions that the brokers hold. It can change under spec.migration.
                        type: integer
                        minimum: 1
                        maximum: 2147483647
                      compressionRatio:
                        description: >-
                          Virtual partitions per physical one. Alone, it takes the count from the client that
                          creates the topic. At 1, the topic is a plain one.
                        type: integer
                        minimum: 1
                        maximum: 2147483647
                      strategy:
                        description: >-
                          Where virtual partition v is stored: in v % P (modulo) or in v / ratio (block). It
                          can't change.
                        type: string
                        enum: [modulo, block]
                        default: modulo
                      offsetRange:
                        description: >-
                          The width of a virtual partition's addresses, which only tools show. 2^40 if unset.
                        type: integer
                        format: int64
                        minimum: 1048576
                      validation:
                        description: >-
                          Whether the proxy checks each record that is written (full, if unset) or only each
                          batch's header, for trusted clients.
                        type: string
                        enum: [full, headers]
                      replicationFactor:
                        description: Applies when the topic is created. The brokers' default if unset.
                        type: integer
                        minimum: 1
                        maximum: 32767
                      config:
                        description: >-
                          Kafka topic configs, which are kept as declared. A key that is removed keeps its
                          last value. Put true, false and fractions in quotes.
                        type: object
                        additionalProperties: {x-kubernetes-int-or-string: true}
                      pools:
                        description: >-
                          The pools of spec.pools that may hold the topic. It gets the first that fits, costs no
                          partition, and can have any count.
                        type: array
                        minItems: 1
                        maxItems: 8
                        items: {type: string, maxLength: 63}
                      physicalTopic:
                        description: The topic's name on the brokers, if it differs from the one clients use.
                        type: string
                        maxLength: 249
                        pattern: '^[A-Za-z0-9._-]+$'
                migration:
                  description: >-
                    With this block, the operator moves a topic that is not stored as its row says: after an
                    edit of physicalPartitions or compressionRatio, or when a row names a plain topic that
                    exists. Reverting the edit moves it back. Every client must use the proxies by the switch.
                  type: object
                  properties:
                    cutover:
                      description: >-
                        Automatic switches clients to the copy once it has caught up. Manual waits until the
                        annotation kremap.io/cutover lists the topic, or its copy.
                      type: string
                      enum: [Automatic, Manual]
                      default: Automatic
                    source:
                      description: >-
                        What becomes of the topic that clients have left. Delete verifies the copy and deletes
                        the source, after keepFor.
                      type: string
                      enum: [Retain, Delete]
                      default: Retain
                    keepFor:
                      description: How long after a switch Delete waits, such as 0s, 90m or 7d.
                      type: string
                      pattern: '^([0-9]{1,4}[smhd]){1,4}$'
                      default: 24h
                    throttle:
                      description: The most that is copied in a second, such as 50MB. No limit if unset.
                      type: string
                      pattern: '^[1-9][0-9]*([kKMG]i?B)?(/s)?$'
                    timeoutSecs:
                      description: How long a switch may pause writes before it gives up. 30 if unset.
                      type: integer
                      minimum: 1
                      maximum: 3600
                    copyAcls:
                      description: Give each copy the ACLs of its source. Without them it is not switched to.
                      type: boolean
                    image:
                      description: The image with Spark. If unset, the one that the operator was given.
                      type: string
                      minLength: 1
                    master:
                      description: Spark's master. If unset, Spark runs in the Job's pod.
                      type: string
                      minLength: 1
                    resources:
                      description: The requests and limits of the Job's pod.
                      type: object
                      default: {requests: {cpu: "1", memory: 2Gi}}
                      properties: &resources
                        requests:
                          description: What the scheduler sets aside.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                        limits:
                          description: The most that it may use. Leave a proxy memory well above cache.maxBytes.
                          type: object
                          additionalProperties: {x-kubernetes-int-or-string: true}
                    podTemplate:
                      description: Laid over the Job's pod template, as proxy.podTemplate is over the proxies'.
                      type: object
                      properties: &podTemplate
                        metadata:
                          description: More labels and annotations.
                          type: object
                          properties:
                            labels: &labels
                              description: More labels.
                              type: object
                              additionalProperties: {type: string}
                            annotations: &annotations
                              description: More annotations.
                              type: object
                              additionalProperties: {type: string}
                        spec:
                          description: Any fields of a pod's spec, such as nodeSelector or tolerations.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                pools:
                  description: >-
                    Topics on the brokers whose partitions many topics share. They need the format level 2. The
                    operator creates each as _kremap_pool.NAME, and never deletes one.
                  type: array
                  maxItems: 50
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, physicalPartitions]
                    properties:
                      name:
                        description: What rows call it.
                        type: string
                        maxLength: 63
                        pattern: '^[A-Za-z0-9._-]+$'
                      physicalPartitions:
                        description: The partitions that the brokers hold. Each has room for 4,096 virtual ones.
                        type: integer
                        minimum: 1
                        maximum: 100000
                        x-kubernetes-validations:
                          - rule: self == oldSelf
                            message: a pool keeps its physicalPartitions; add another pool
                      replicationFactor:
                        description: Applies when the pool is created. The brokers' default if unset.
                        type: integer
                        minimum: 1
                        maximum: 32767
                      config:
                        description: >-
                          Kafka topic configs, which are kept as declared. No topic of the pool can have a longer
                          retention, or larger messages. With cleanup.policy, it holds compacted topics.
                        type: object
                        additionalProperties: {x-kubernetes-int-or-string: true}
                tenants:
                  description: >-
                    The namespaces that may attach a RemappedTopic, and the names that each owns. A name belongs
                    to the longest prefix that it starts with, and a prefix to the first namespace that has it.
                  type: array
                  maxItems: 500
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [namespace]
                  items:
                    type: object
                    required: [namespace, prefixes]
                    properties:
                      namespace:
                        description: The team's namespace, which the operator must watch.
                        type: string
                        maxLength: 63
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                      prefixes:
                        description: How the names of its topics start, for clients and on the brokers.
                        type: array
                        minItems: 1
                        maxItems: 20
                        items: {type: string, maxLength: 100, pattern: '^[A-Za-z0-9._-]+$'}
                proxy:
                  description: The Deployment and its Service. Sidecars share image, cache, metrics and logging.
                  type: object
                  default: {}
                  x-kubernetes-validations:
                    - rule: self.?service.?type.orValue('ClusterIP') == 'ClusterIP' || has(self.listen.advertisedAddress)
                      message: >-
                        a Service that is reached from outside needs listen.advertisedAddress, the address
                        that clients use
                    - rule: >-
                        self.?routing.?mode.orValue('load_balancer') == 'load_balancer' ||
                        !has(self.listen.advertisedAddress)
                      message: this routing.mode advertises the pods' own addresses, not listen.advertisedAddress
                  properties:
                    replicas:
                      description: The number of proxies. 0 is for sidecars only.
                      type: integer
                      format: int32
                      minimum: 0
                      default: 2
                    image:
                      description: The proxy's image. If unset, it is the operator's, and follows its upgrades.
                      type: string
                      minLength: 1
                    resources:
                      description: The requests and limits of each proxy.
                      type: object
                      default: {requests: {cpu: 250m, memory: 320Mi}}
                      properties: *resources
                    serviceAccountName:
                      description: The pods' service account. The proxy needs no Kubernetes rights.
                      type: string
                    podTemplate:
                      description: >-
                        Laid over the Deployment's pod template. Lists of named items are merged by name, and
                        other lists are replaced. The proxy's container is named kremap.
                      type: object
                      properties: *podTemplate
                    service: &service
                      description: >-
                        The Service. It has the bootstrap port and, without listen.brokerHosts, one for each broker.
                      type: object
                      default: {}
                      properties:
                        type:
                          description: Under NodePort, the node ports start at that of listen.advertisedAddress.
                          type: string
                          enum: [ClusterIP, LoadBalancer, NodePort]
                          default: ClusterIP
                        labels: *labels
                        annotations: *annotations
                        loadBalancerClass: {description: As in any Service., type: string}
                        loadBalancerSourceRanges:
                          description: As in any Service.
                          type: array
                          items: {type: string}
                        externalTrafficPolicy:
                          description: As in any Service.
                          type: string
                          enum: [Cluster, Local]
                        trafficDistribution: {description: As in any Service., type: string}
                    listen:
                      description: How clients reach the proxies.
                      type: object
                      default: {}
                      properties: &listen
                        port:
                          description: The bootstrap port.
                          type: integer
                          minimum: 1024
                          maximum: 65000
                          default: 9092
                        brokerPorts:
                          description: >-
                            The ports that stand for brokers, one each, such as 9093-9140. If unset, the 16
                            after the bootstrap port.
                          type: string
                          pattern: '^[0-9]{4,5}-[0-9]{4,5}$'
                        brokerHosts:
                          description: >-
                            With TLS, a host name for each broker in place of a port, such as
                            b{id}.kafka.example.com. The names must lead to the Service, which then has one
                            port, and the certificate must cover them. Only sidecars then use brokerPorts.
                          type: string
                          pattern: '^[-.A-Za-z0-9_]*\{id\}[-.A-Za-z0-9_]*$'
                        advertisedAddress:
                          description: The HOST:PORT that clients use. If unset, the Service's name in the cluster.
                          type: string
                          pattern: '^\S+:[0-9]{1,5}$'
                        maxConnections:
                          description: The most clients' connections to one proxy. 1000 if unset.
                          type: integer
                          format: int32
                          minimum: 1
                        maxRequestBytes:
                          description: The largest request, such as 16MiB. 100MiB if unset.
                          x-kubernetes-int-or-string: true
                        authenticationTimeoutSecs:
                          description: How long a client has to authenticate. 10 if unset.
                          type: integer
                          format: int32
                          minimum: 1
                        idleTimeoutSecs:
                          description: When an idle connection is closed. 600 if unset.
                          type: integer
                          format: int32
                          minimum: 1
                        maxConnectionAgeSecs:
                          description: >-
                            About when any connection is closed, so that clients spread over new replicas.
                            Never, if 0 or unset.
                          type: integer
                          format: int32
                          minimum: 0
                        security:
                          description: What the proxies ask of clients. It becomes the config's listen.security.
                          type: object
                          x-kubernetes-validations:
                            - rule: "!has(self.protocol) || !self.protocol.endsWith('SSL') || has(self.tlsSecret)"
                              message: this protocol needs a tlsSecret
                          properties:
                            protocol:
                              description: What the proxies' listener speaks. PLAINTEXT if unset.
                              type: string
                              enum: [PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL]
                            allowAnonymous:
                              description: >-
                                Lets clients that show no credentials act as the proxy's principal on brokers
                                that ask for some. Limit who can connect with a NetworkPolicy.
                              type: boolean
                            tlsSecret:
                              description: >-
                                A Secret with the listener's certificate (tls.crt and tls.key) and, for client
                                certificates, their CA (ca.crt).
                              type: object
                              required: [name]
                              properties:
                                name: *secretName
                                caKey: *caKey
                                certKey: *certKey
                                keyKey: *keyKey
                            tls:
                              description: Client certificates.
                              type: object
                              properties:
                                requireClientCert: {description: Refuse clients without one., type: boolean}
                                principal:
                                  description: How a certificate names a principal.
                                  type: object
                                  properties:
                                    mappingRules: {description: Rules in Kafka's syntax., type: string}
                            sasl:
                              description: >-
                                SASL on the listener. Without credentialsSecret and oauthbearer it passes
                                through to the brokers, and each client acts as itself.
                              type: object
                              properties:
                                enabledMechanisms:
                                  description: >-
                                    The mechanisms on offer. If unset, PLAIN with a credentialsSecret, and
                                    those of the brokers where SASL passes through.
                                  type: array
                                  items:
                                    type: string
                                    enum: [PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER]
                                credentialsSecret:
                                  description: A Secret with the clients' name:password lines.
                                  type: object
                                  required: [name]
                                  properties:
                                    name: *secretName
                                    key: {description: "The key of the lines, if not credentials.", type: string}
                                oauthbearer:
                                  description: How clients' tokens are checked.
                                  type: object
                                  properties:
                                    jwt:
                                      description: What a token must show.
                                      type: object
                                      properties:
                                        jwksUrl: {description: Where the issuer's keys are., type: string}
                                        issuer: {description: The iss claim., type: string}
                                        audience: {description: The aud claim., type: string}
                                        requiredScopes:
                                          description: The scopes that it needs.
                                          type: array
                                          items: {type: string}
                                        clockSkewSeconds:
                                          description: How far clocks may differ. 60 if unset.
                                          type: integer
                                          minimum: 0
                                        jwksRefreshIntervalSecs:
                                          description: How often the keys are fetched. 3600 if unset.
                                          type: integer
                                          minimum: 1
                    routing:
                      description: Which replica is advertised to a client. It becomes the config's routing.
                      type: object
                      properties:
                        mode:
                          description: >-
                            load_balancer, if unset, advertises the Service. The others advertise pods' IP
                            addresses: affinity one for each broker, and round_robin one for each client.
                          type: string
                          enum: [load_balancer, affinity, round_robin]
                        zone:
                          description: >-
                            The zone of all replicas. If unset, each takes its pod's label
                            topology.kubernetes.io/zone.
                          type: string
                        group:
                          description: >-
                            The name under which replicas learn of each other. If unset, one that is this
                            resource's alone.
                          type: string
                        fallbackAddress:
                          description: >-
                            Under affinity and round_robin, the HOST:PORT by which Java clients before 4.0 find
                            the replicas again after a rollout. If unset, the Service, unless image is set.
                          type: string
                          pattern: '^\S+:[0-9]{1,5}$'
                    cache:
                      description: Each proxy's cache of records.
                      type: object
                      properties:
                        maxBytes:
                          description: Its size, such as 256MiB. 128MiB if unset.
                          x-kubernetes-int-or-string: true
                    metrics:
                      description: The proxies' Prometheus metrics.
                      type: object
                      properties:
                        perVirtualPartition:
                          description: Also count records and bytes for each virtual partition.
                          type: boolean
                    logging:
                      description: The proxies' logs.
                      type: object
                      properties:
                        level:
                          description: The least level that is logged. info if unset.
                          type: string
                          enum: [trace, debug, info, warn, warning, error]
                        json: {description: Log one JSON object per line., type: boolean}
                external:
                  description: >-
                    More proxies, with a Service of their own, for clients outside the cluster. What is not set
                    here is as in proxy, but for listen.brokerHosts and routing.mode.
                  type: object
                  required: [listen]
                  properties:
                    replicas:
                      description: The number of these proxies.
                      type: integer
                      format: int32
                      minimum: 1
                      default: 2
                    service:
                      <<: *service
                      default: {type: LoadBalancer}
                    listen:
                      description: How clients outside the cluster reach them.
                      type: object
                      required: [advertisedAddress]
                      properties: *listen
                sidecar:
                  description: The proxy in pods that have the label kremap.io/inject.
                  type: object
                  default: {}
                  properties:
                    port:
                      description: The bootstrap port on localhost. The brokers' ports follow it.
                      type: integer
                      minimum: 1024
                      maximum: 65000
                      default: 9092
                    metricsPort:
                      description: The port of probes and metrics, on the pod's address.
                      type: integer
                      minimum: 1024
                      maximum: 65535
                      default: 19090
                    resources:
                      description: The requests and limits of each sidecar.
                      type: object
                      default: {requests: {cpu: 100m, memory: 256Mi}}
                      properties: *resources
                deletionPolicy:
                  description: >-
                    What becomes of the topics when the resource is deleted. Retain keeps them. Delete removes
                    those that this resource created and still names, and that no other has a row for.
                  type: string
                  enum: [Retain, Delete]
                  default: Retain
            status:
              description: What the operator last found.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                conditions:
                  description: >-
                    TopicsProvisioned, TopicsMigrated, ProxyAvailable, Ready and, during a pause, ReconciliationPaused.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {description: The condition's name., type: string}
                      status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: "Why, in one word.", type: string}
                      message: {description: "Why, for people.", type: string}
                      observedGeneration: {description: The generation that it is about., type: integer}
                      lastTransitionTime:
                        description: When its status last changed.
                        type: string
                        format: date-time
                bootstrapServers: {description: What clients set as bootstrap.servers., type: string}
                externalBootstrapServers: {description: What clients outside the cluster set., type: string}
                clusterId: {description: The id of the Kafka cluster., type: string}
                formatLevel: {description: The Kafka cluster's format level., type: integer}
                topicCount: {description: The number of named topics that are in place., type: integer}
                virtualPartitions: {description: The partitions that clients see of them., type: integer}
                physicalPartitions: {description: "The partitions that the brokers hold of them, and of the pools.", type: integer}
                replicas: {description: The number of proxy pods., type: integer}
                readyReplicas: {description: The number of them that are ready., type: integer}
                selector: {description: "The proxy pods' labels, for autoscalers.", type: string}
                topics:
                  description: One row for each of spec.topics.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {description: The topic., type: string}
                      pattern: {description: The pattern., type: string}
                      physicalTopic: {description: "Its name on the brokers, if that differs.", type: string}
                      pool: {description: The pool that holds it., type: string}
                      virtualPartitions: {description: The partitions that clients see., type: integer}
                      physicalPartitions: {description: The partitions that the brokers hold., type: integer}
                      state:
                        description: Skipped means that there is nothing for the operator to create.
                        type: string
                        enum: [Pending, Provisioned, Migrating, Skipped, Failed]
                      reason: {description: "Why it is not as its row says, in one word.", type: string}
                      message: {description: Why it failed or was skipped., type: string}
                      topicId: {description: Kafka's id of the physical topic., type: string}
                      created: {description: Whether this resource created the topic., type: boolean}
                      phase:
                        description: How far `kremap migrate` has got with the physical topic.
                        type: string
                        enum: [copying, draining, frozen, live, retired]
                      returning: {description: Whether the phase is that of a rollback., type: boolean}
                migrations:
                  description: One row for each topic that is being moved, or whose source is still there.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {description: The topic., type: string}
                      step:
                        description: What is done to it next. Resume calls off a rollback.
                        type: string
                        enum: [Copy, Cutover, Rollback, Resume, Abort, DropSource, DropCopy]
                      copy: {description: The topic on the brokers that the step is about., type: string}
                      state:
                        description: Copied waits for the annotation, and Kept for source and keepFor.
                        type: string
                        enum: [Waiting, Running, Copied, Kept, Failed]
                      message: {description: "What it waits for, or why it failed.", type: string}
                      since: {description: When this became the next step., type: string, format: date-time}
                      notBefore: {description: When it is due., type: string, format: date-time}
                      failures: {description: How often it has failed., type: integer}
                      version: {description: Stands for the row and the settings that it follows., type: string}
                      job: {description: The uid of the last Job that has ended for it., type: string}
                migration:
                  description: >-
                    The last spec.migration, for as long as migrations has rows. With it, a revert that takes
                    the block away can still be carried out.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
                tenants:
                  description: One row for each of spec.tenants.
                  type: array
                  items:
                    type: object
                    properties:
                      namespace: {description: The team's namespace., type: string}
                      prefixes:
                        description: Its prefixes, but for those that another PartitionRemap had first.
                        type: array
                        items: {type: string}
                      topics: {description: The number of its RemappedTopics., type: integer}
                      readyTopics: {description: The number of them that are Ready., type: integer}
                serving:
                  description: >-
                    The last spec that worked, which proxies and new sidecars keep to while a later one
                    doesn't. It is the operator's own record, and its shape may change.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-preserve-unknown-fields: true
